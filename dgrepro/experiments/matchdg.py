"""Jiles and Chakraborty's tables, and the Chars74K experiment that they propose."""

from dataclasses import replace
from typing import Any

from dgrepro.data.registry import DATASETS, dataset
from dgrepro.experiments.base import Experiment, ScaleConfig, TableColumn, each_held_out, irm_penalty_epoch
from dgrepro.experiments.robustdg_methods import CARDS, COMMON
from dgrepro.experiments.search import Hyper
from dgrepro.spec import Part, robustdg

Hparams = dict[str, dict[str, Any]]

SLAB_MLP = Part("slab-mlp", {"width": 100})
SMALL_CNN = Part("small-cnn", {"width": 16, "scaling": "mnist"})
PHASES = "phase-1", "phase-1-perfect"
PHASE_1 = robustdg(epochs=50, checkpoint_every=5)
SHORT_PHASE_1 = robustdg(epochs=20, checkpoint_every=2)  # it still infers its matches nine times

_WITH_MATCH_WEIGHT = [card.name for card in CARDS if "match_weight" in card.space({})]


def robustdg_config(
    data: Part,
    model: Part,
    protocol: Part,
    phase_1: Part,
    *,
    match_weight: float,
    batch: int = 16,
    phase_1_batch: int = 64,
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    hparams: Hparams | None = None,
) -> ScaleConfig:
    """A table's settings. Phase 1 always has a learning rate of 0.01 and a weight decay of 5e-4."""
    first = {"batch_size": phase_1_batch, "lr": 0.01, "weight_decay": 5e-4}
    values: Hparams = {name: {"match_weight": match_weight} for name in _WITH_MATCH_WEIGHT}
    values |= dict.fromkeys(PHASES, first)
    values["irm"] = {"penalty_epoch": irm_penalty_epoch(protocol.options["epochs"])}
    for name, own in (hparams or {}).items():
        values[name] = values.get(name, {}) | own
    space = {"lr": Hyper(lr), "batch_size": Hyper(batch), "weight_decay": Hyper(weight_decay)}
    return ScaleConfig(
        data, model, protocol, space, hparams=values, protocol_by_method=dict.fromkeys(PHASES, phase_1)
    )


def _smoke(name: str) -> ScaleConfig:
    data = dataset(name, stand_in=True, matched=True, rows=24, size=12)
    config = robustdg_config(
        data, Part("small-cnn", {"width": 4}), robustdg(3), robustdg(4, 2), match_weight=0.1
    )
    return replace(config, seeds=2)


def _candidates(k: int, **phase_1: str) -> Hparams:
    """ERM keeps one partner in every table."""
    return {"randmatch": {"candidates": k}, "phase-1": {"candidates": k, **phase_1}}


SLAB = Experiment(
    "matchdg/slab",
    "Slab data",
    paper="matchdg",
    table="1",
    methods=("erm", "dann", "mmd", "coral", "randmatch", "c-dann", "c-mmd", "c-coral", "perfmatch"),
    columns=(
        TableColumn("source 1", ("target",), probe="source-accuracy"),
        TableColumn("source 2", ("target",), probe="source-accuracy"),
        TableColumn("target", ("target",)),
    ),
    scales={
        "smoke": ScaleConfig(dataset("slab", rows=400), SLAB_MLP, robustdg(epochs=5), COMMON, seeds=2),
        "paper": ScaleConfig(dataset("slab", rows=1000), SLAB_MLP, robustdg(epochs=100), COMMON, seeds=10),
    },
)


# Tables 2, 3, 7, 10 and 11 share their data, their network and many of their runs.


def split(sources: str, targets: str = "0/90") -> TableColumn:
    """A column that is named by its source angles."""
    angles = sorted(f"{sources}/{targets}".split("/"), key=int)
    return TableColumn(sources, tuple(targets.split("/")), options={"angles": tuple(angles)})


FIVE_SOURCES = split("15/30/45/60/75")
_TABLE_2 = FIVE_SOURCES, split("30/45/60"), split("30/45")
_TABLE_7 = split("0/15/30/45/60", "75/90"), split("0/15/30/45", "60/75/90"), split("45/60/75/90", "0/15/30")
_QUALITY = tuple(
    replace(FIVE_SOURCES, name=metric, metric=metric, probe="match-quality")
    for metric in ("overlap", "top-10 overlap", "mean rank")
)
_TABLE_2_METHODS = "erm", "csd", "irm", "randmatch", "matchdg", "perfmatch"
_FRACTIONS = "randmatch", "perfmatch-25", "perfmatch-50", "perfmatch-75", "perfmatch"


def _quality_probes(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
    """A variant belongs to no table of matches."""
    if method == "phase-1":
        return "match-pictures", "match-quality"
    return ("match-quality",) if any(card.name == method for card in CARDS) else ()


def _rotated_scales(name: str) -> dict[str, ScaleConfig]:
    resnet = Part("scratch-resnet18", {"scaling": "mnist"})
    full = dataset(name, rows=DATASETS[name].rows[0], size=224, turned_at=224)
    small = dataset(name, rows=2000, size=28, turned_at=112)
    return {
        "smoke": _smoke(name),
        "laptop": robustdg_config(small, SMALL_CNN, robustdg(10), SHORT_PHASE_1, match_weight=0.1),
        "paper": robustdg_config(full, resnet, robustdg(25), PHASE_1, match_weight=0.1),
    }


def table_2(key: str, *five_sources: str, seeds: int = 10) -> dict[str, ScaleConfig]:
    """The configurations of every table that shares Table 2's runs.

    The runs from five source angles, whose column a table may call by the names ``five_sources``, measure
    their matches, so that Tables 3 and 11 need not train them again. Asking for the same probes is also what
    makes two tables read the same record, where a run was recorded twice.
    """
    measured = dict.fromkeys((FIVE_SOURCES.name, *five_sources), _quality_probes)
    scales = {
        k: replace(config, probes_by_column=measured)
        for k, config in _rotated_scales(f"turned-{key}").items()
    }
    return scales | {"laptop": replace(scales["laptop"], seeds=seeds)}


def _rotations(key: str, title: str) -> tuple[Experiment, ...]:
    scales = table_2(key, *(column.name for column in _QUALITY))
    guessed = "Jiles and Chakraborty give no settings for this table, so we use those of their Table 2."
    unseen = {scale: replace(config, note=guessed) for scale, config in scales.items()}

    def table(
        number: str,
        name: str,
        subject: str,
        *,
        methods: tuple[str, ...],
        columns: tuple[TableColumn, ...] = _QUALITY,
    ) -> Experiment:
        return Experiment(
            f"matchdg/{name}-{key}",
            f"{title}, {subject}",
            paper="matchdg",
            table=number,
            methods=methods,
            columns=columns,
            scales=scales,
        )

    angles = table(
        "7", "angles", "by source angles, tested at the rest", methods=_TABLE_2_METHODS, columns=_TABLE_7
    )
    return (
        table(
            "2",
            "rotated",
            "by source angles, tested at 0° and 90°",
            methods=_TABLE_2_METHODS,
            columns=_TABLE_2,
        ),
        table("3", "matches", "quality of phase 1's matches", methods=("erm", *PHASES)),
        replace(angles, scales=unseen),
        table(
            "10", "fractions", "with a fraction of true matches", methods=_FRACTIONS, columns=(FIVE_SOURCES,)
        ),
        table("11", "logits", "quality of the classifiers' matches", methods=_TABLE_2_METHODS[3:]),
    )


def _resnet_row() -> Experiment:
    """One row of Table 2, to show what the small network and the short schedule change."""
    scales = _rotated_scales("turned-mnist")
    trimmed = Part("scratch-resnet18", {"scaling": "mnist", "trimmed": True})
    scales["laptop"] = replace(scales["paper"], dataset=scales["laptop"].dataset, model=trimmed, seeds=5)
    methods = "erm", "randmatch", "matchdg", "perfmatch"
    title = "Rotated MNIST with ResNet-18 and the published schedule"
    return Experiment(
        "matchdg/rotated-mnist-resnet",
        title,
        paper="matchdg",
        table="2",
        methods=methods,
        columns=_TABLE_2[2:],
        scales=scales,
    )


RESNET_ROW = _resnet_row()

_SIX_ANGLES = DATASETS["sliced-mnist"].domains

LENET = Experiment(
    "matchdg/lenet",
    "Rotated MNIST with LeNet",
    paper="matchdg",
    table="8",
    methods=("erm", "randmatch", "matchdg", "perfmatch"),
    columns=tuple(replace(column, options={"angles": _SIX_ANGLES}) for column in each_held_out(_SIX_ANGLES)),
    scales={
        "smoke": _smoke("turned-mnist"),
        "paper": replace(
            robustdg_config(
                dataset("turned-mnist", rows=1000, size=32, turned_at=32, retest=True),
                Part("lenet", {"scaling": "mnist"}),
                robustdg(100, halve_after=(25, 50, 75)),
                PHASE_1,
                match_weight=1.0,
                phase_1_batch=512,
                hparams=_candidates(100, embedding="logits"),
            ),
            seeds=8,
            note="As published, the test images are the training digits themselves, at the unseen angle.",
        ),
    },
    average=True,
)


def _sliced(
    *, rows: int, size: int, width: int, phase_1: Part, batches: tuple[int, int], k: int
) -> ScaleConfig:
    config = robustdg_config(
        dataset("sliced-mnist", rows=rows, size=size),
        Part("mnist-cnn", {"width": width, "scaling": "mnist"}),
        robustdg(25, halve_after=(10, 20)),
        phase_1,
        match_weight=1.0,
        batch=batches[0],
        phase_1_batch=batches[1],
        hparams=_candidates(k),
    )
    note = "The settings behind Jiles and Chakraborty's ERM row are unknown, so we use RandMatch's."
    return replace(config, note=note)


DOMAINBED = Experiment(
    "matchdg/domainbed",
    "Rotated MNIST with DomainBed's network",
    paper="matchdg",
    table="9",
    methods=("erm", "randmatch", "matchdg"),
    columns=each_held_out(_SIX_ANGLES),
    scales={
        "smoke": _smoke("sliced-mnist"),
        # Batches and candidates shrink with the data, which keeps the steps and the share of a class.
        "laptop": _sliced(rows=916, size=14, width=16, phase_1=SHORT_PHASE_1, batches=(16, 64), k=100),
        "paper": _sliced(rows=9166, size=28, width=64, phase_1=PHASE_1, batches=(128, 512), k=1000),
    },
    average=True,
)

# The learning rate and match weight for the targets P, A, C and S.
_PACS = {
    "resnet18": {
        "erm": ((0.001, 0), (0.01, 0), (0.01, 0), (0.01, 0)),
        "randmatch": ((0.001, 5), (0.01, 0.1), (0.001, 5), (0.01, 0.5)),
        "matchdg": ((0.0005, 1), (0.001, 5), (0.001, 1), (0.01, 0.5)),
        "mdghybrid": ((0.0005, 0.1), (0.001, 0.01), (0.001, 0.1), (0.01, 0.01)),
    },
    "resnet50": {
        "erm": ((0.0005, 0), (0.01, 0), (0.01, 0), (0.01, 0)),
        "randmatch": ((0.0005, 5), (0.01, 0.1), (0.01, 0.01), (0.01, 0.1)),
        "matchdg": ((0.0005, 0.01), (0.001, 0.1), (0.001, 0.01), (0.0005, 5)),
        "mdghybrid": ((0.0005, 0.1), (0.001, 0.01), (0.0005, 0.01), (0.001, 0.01)),
    },
}
_PACS_SPLIT = "Our own draw stands for the official split lists, with the same shares."


def _pacs(architecture: str, table: str, more: tuple[str, ...] = ()) -> Experiment:
    def network(name: str) -> Part:
        return Part(name, {"weights": f"{name}.tv_in1k", "live_norm": True})

    def on_pacs(data: Part, model: Part, epochs: int, phase_1: Part) -> ScaleConfig:
        return robustdg_config(
            data, model, robustdg(epochs), phase_1, match_weight=0.1, phase_1_batch=32, weight_decay=1e-3
        )

    tuned: dict[str, Hparams] = {target: {} for target in "PACS"}
    for method, pairs in _PACS[architecture].items():
        for target, (lr, weight) in zip("PACS", pairs, strict=True):
            tuned[target][method] = {"lr": lr} | ({"match_weight": weight} if weight else {})
    paper = replace(
        on_pacs(dataset("pacs-split", size=224), network(architecture), 50, PHASE_1),
        hparams_by_column=tuned,
        model_by_method={"phase-1": network("resnet50")},
        note=_PACS_SPLIT,
    )
    frozen = dataset("pacs-split", size=224, trunk=f"{architecture}.a1_in1k")
    laptop = replace(
        on_pacs(frozen, Part("feature-mlp", {"width": 256}), 10, SHORT_PHASE_1),
        note="These runs cannot test Jiles and Chakraborty's figures. They train an MLP on a frozen "
        "backbone's features of one cached augmented copy. The published settings were tuned for "
        "fine-tuning, so every method has Table 2's learning rate and match weight instead. Compare these "
        "rows only with each other. " + _PACS_SPLIT,
    )
    title, methods = f"PACS with ResNet-{architecture[-2:]}", (*_PACS[architecture], *more)
    scales = {"smoke": _smoke("pacs-split"), "laptop": laptop, "paper": paper}
    return Experiment(
        f"matchdg/pacs-{architecture}",
        title,
        paper="matchdg",
        table=table,
        methods=methods,
        columns=each_held_out(tuple("PACS")),
        scales=scales,
        average=True,
    )


def _xrays(size: int, model: Part, epochs: int, phase_1: Part) -> ScaleConfig:
    weights: Hparams = {
        "randmatch": {"match_weight": 10.0},
        "matchdg": {"match_weight": 50.0},
        "mdghybrid": {"augmentation_weight": 50.0},
        "irm": {"penalty_weight": 10.0},
    }
    data = dataset("chest-xrays", size=size)
    return robustdg_config(
        data, model, robustdg(epochs), phase_1, match_weight=1.0, phase_1_batch=32, lr=0.001, hparams=weights
    )


CHEST_XRAYS = Experiment(
    "matchdg/chest-xrays",
    "Chest X-rays",
    paper="matchdg",
    table="6",
    methods=("erm", "irm", "csd", "randmatch", "matchdg", "mdghybrid"),
    columns=each_held_out(DATASETS["chest-xrays"].domains),
    scales={
        "smoke": _smoke("chest-xrays"),
        "laptop": _xrays(64, Part("small-cnn", {"width": 16, "scaling": "x-ray"}), 40, SHORT_PHASE_1),
        "paper": replace(_xrays(224, Part("densenet121", {"scaling": "x-ray"}), 40, PHASE_1), seeds=5),
    },
)


def _chars74k(data: Part, model: Part, epochs: int, phase_1: Part) -> ScaleConfig:
    config = robustdg_config(data, model, robustdg(epochs), phase_1, match_weight=0.1)
    note = "Jiles and Chakraborty propose this experiment and give no settings, so we use their Table 2's."
    return replace(config, seeds=5, note=note)


CHARS74K = Experiment(
    "matchdg/chars74k",
    "Chars74K",
    paper="matchdg",
    table="",
    methods=("erm", "csd", "randmatch", "matchdg", "mdghybrid"),
    columns=each_held_out(DATASETS["chars74k"].domains),
    scales={
        "smoke": _smoke("chars74k"),
        "laptop": _chars74k(
            dataset("chars74k", size=32, font_stride=9),
            Part("small-cnn", {"width": 16, "scaling": "imagenet"}),
            10,
            SHORT_PHASE_1,
        ),
        "paper": _chars74k(
            dataset("chars74k", size=64, font_stride=1),
            Part("scratch-resnet18", {"scaling": "imagenet"}),
            25,
            PHASE_1,
        ),
    },
    average=True,
)

EXPERIMENTS = (
    SLAB,
    *_rotations("mnist", "Rotated MNIST"),
    *_rotations("fashion", "Rotated Fashion-MNIST"),
    RESNET_ROW,
    _pacs("resnet18", "4", ("randmatch-test", "matchdg-test", "mdghybrid-test")),
    _pacs("resnet50", "5"),
    CHEST_XRAYS,
    LENET,
    DOMAINBED,
    CHARS74K,
)
