"""Our own experiments: why each method works, each method on the other's problem, and controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dgrepro.data.registry import DATASETS, dataset
from dgrepro.experiments import drm, matchdg
from dgrepro.experiments.base import Experiment, ScaleConfig, TableColumn, each_held_out
from dgrepro.experiments.domainbed_methods import DRM, EXTRACTOR, NEIGHBOURS, UNTRAINED
from dgrepro.experiments.robustdg_methods import CSD, ERM, MATCHDG, RANDMATCH
from dgrepro.experiments.search import SMALL_IMAGES, Hyper, MethodCard, power, variant
from dgrepro.selection import VALIDATION
from dgrepro.spec import Part, domainbed

SEEDS = 5
GAPS = (10, 5, 2, 0)
REVERSED = each_held_out(("-90%",))  # the one column in which the correlation is reversed
BY_OUTPUT = variant(DRM, "by-output", "DRM on stage 1's output", first={"match_on": "output"})
BY_UNTRAINED = variant(DRM, "by-untrained", "DRM on an untrained network", stage=UNTRAINED)
BATCHES_ONLY = variant(DRM, "batches-only", "Balanced batches only", rule=VALIDATION)
_PUBLISHED = {e.name: e for e in (*drm.EXPERIMENTS, *matchdg.EXPERIMENTS)}


def extension(
    name: str,
    title: str,
    rows: Sequence[str | MethodCard],
    columns: tuple[TableColumn, ...],
    scales: Mapping[str, ScaleConfig],
) -> Experiment:
    """Declare a table of our own. A row is a method's name, or a variant that only this table has."""
    methods = tuple(row if isinstance(row, str) else row.name for row in rows)
    variants = tuple(row for row in rows if not isinstance(row, str))
    return Experiment(
        f"extensions/{name}",
        title,
        paper="",
        table="",
        methods=methods,
        columns=columns,
        scales=scales,
        variants=variants,
    )


def like_drm(name: str, seeds: int = SEEDS, searched: bool = False) -> dict[str, ScaleConfig]:
    """The configurations of a table of the DRM paper, so that its runs serve here too.

    They keep the default hyperparameters, unless ``searched`` gives every row DRM's 8 draws at full size.
    """
    scales = {}
    for scale, config in _PUBLISHED[f"drm/{name}"].scales.items():
        matching = config.hparams.get(EXTRACTOR.name, {})
        scales[scale] = replace(
            config,
            seeds=config.seeds if scale == "smoke" else seeds,
            draws=8 if searched and scale == "paper" else 1,
            seeds_by_method={},
            draws_by_method={},
            hparams=dict.fromkeys((EXTRACTOR.name, UNTRAINED.name, NEIGHBOURS.name), matching),
            protocol_by_method={UNTRAINED.name: domainbed(1, 1)},
        )
    return scales


def _ablation(name: str) -> Experiment:
    scales = like_drm(name)
    unit = scales["paper"].hparams[EXTRACTOR.name].get("unit_length", True)
    rows = (
        "erm",
        variant(DRM, "validation-only", "Balanced validation only", match_data=0.0),
        BATCHES_ONLY,
        "drm",
        BY_UNTRAINED,
        variant(DRM, "by-pixels", "DRM on raw pixels", stage=UNTRAINED, first={"match_on": "pixels"}),
        BY_OUTPUT,
        variant(DRM, "by-factor", "DRM on the true factor", stage=UNTRAINED, first={"match_on": "factor"}),
        variant(DRM, "other-length", "DRM, feature scaling switched", first={"unit_length": not unit}),
        variant(DRM, "half-weight", "DRM, partner weight 0.5", match_data=0.5),
    )
    return extension(
        f"why-drm-{name}", f"{DATASETS[name].title}, one change at a time", rows, REVERSED, scales
    )


def _gaps(name: str) -> Experiment:
    usual, *smaller = (TableColumn(f"gap {gap}", ("-90%",), options={"gap": gap}) for gap in GAPS)
    scales = {
        scale: replace(config, probes_by_column={s.name: lambda method, held_out: () for s in smaller})
        for scale, config in like_drm(name).items()
    }
    title = f"{DATASETS[name].title}, with the training domains closer together"
    return extension(f"gap-{name}", title, ["drm"], (replace(usual, options={}), *smaller), scales)


def _flipped_fashion() -> Experiment:
    usual = matchdg.FIVE_SOURCES
    columns = (
        replace(usual, name="mirrored"),
        replace(usual, name="not mirrored", options={**usual.options, "mirror": False}),
    )
    title = "Rotated Fashion-MNIST from five angles, with and without horizontal flips"
    rows = "erm", "randmatch", "matchdg", "perfmatch"
    return extension("mirror", title, rows, columns, matchdg.table_2("fashion", "mirrored"))


def _flipped_mnist() -> Experiment:
    """Jiles and Chakraborty's section 5 speaks of MNIST, but no documented command trains on copies."""
    usual = matchdg.FIVE_SOURCES
    columns = (
        replace(usual, name="mirrored", options={**usual.options, "on_copies": True}),
        replace(usual, name="not mirrored", options={**usual.options, "on_copies": True, "mirror": False}),
    )
    title = "Rotated MNIST from five angles, trained on augmented copies with and without horizontal flips"
    rows = "erm", "randmatch", "matchdg", "perfmatch"
    return extension("mirror-mnist", title, rows, columns, matchdg.table_2("mnist", seeds=8))


_SECOND_LOSS = variant(RANDMATCH, "randmatch-two-losses", "RandMatch with the second loss", second_loss=True)


def _details(key: str, title: str) -> Experiment:
    rows = (
        "erm",
        variant(ERM, "erm-all-data", "ERM on all the data", candidates=100_000),
        "randmatch",
        _SECOND_LOSS,
        variant(MATCHDG, "matchdg-one-loss", "MatchDG without the second loss", second_loss=False),
        "matchdg",
    )
    title = f"{title} from five angles, one change at a time"
    return extension(f"why-matchdg-{key}", title, rows, (matchdg.FIVE_SOURCES,), matchdg.table_2(key))


def _candidates() -> Experiment:
    """Random matches get phase 2's second loss too, so that only the matches differ."""
    rows = (
        variant(RANDMATCH, "random-100", "Random matches, K = 100", second_loss=True, candidates=100),
        variant(MATCHDG, "learnt-100", "Learnt matches, K = 100", first={"candidates": 100}),
        variant(RANDMATCH, "random-1", "Random matches, K = 1", second_loss=True, candidates=1),
        variant(MATCHDG, "learnt-1", "Learnt matches, K = 1", first={"candidates": 1}),
    )
    table = matchdg.LENET
    title = "Rotated MNIST with LeNet, by the number of candidates"
    return extension("candidates", title, rows, table.columns[:1], table.scales)


def _crossover(name: str, held_out: str, scales: dict[str, ScaleConfig]) -> Experiment:
    """All under DomainBed's protocol. Phase 1 infers its matches at each checkpoint, so it has few."""

    def with_phase_1(config: ScaleConfig) -> ScaleConfig:
        steps = config.protocol.options["steps"]
        return replace(config, protocol_by_method={"phase-1": domainbed(steps, max(5, steps // 8))})

    title = f"{DATASETS[name].title}, both papers' methods under one protocol"
    rows, scales = ("erm", "drm", "randmatch", "matchdg"), {k: with_phase_1(s) for k, s in scales.items()}
    return extension(f"crossover-{name}", title, rows, each_held_out((held_out,)), scales)


def _slabs() -> dict[str, ScaleConfig]:
    laptop = ScaleConfig(
        dataset("slab", rows=1000),
        matchdg.SLAB_MLP,
        domainbed(801, 40),
        drm.fixed_batch(SMALL_IMAGES, 64),
        SEEDS,
    )
    return {
        "smoke": replace(laptop, dataset=dataset("slab", rows=400), protocol=domainbed(11, 5), seeds=2),
        "laptop": laptop,
        "paper": replace(laptop, protocol=domainbed(5001, 100), space=SMALL_IMAGES, draws=8),
    }


# The controls ask whether a result is our own doing: of a smaller network, image or search. Their seeds were
# fixed here before they ran.


def _full_network() -> Experiment:
    scales = like_drm("colored-mnist")
    scales["laptop"] = replace(
        scales["laptop"],
        dataset=scales["paper"].dataset,
        model=drm.FULL_WIDTH,
        protocol=domainbed(1001, checkpoint_every=100),
        note="The paper's network and images, for the first fifth of its schedule and with no search.",
    )
    rows = "erm", BATCHES_ONLY, "drm", BY_OUTPUT, BY_UNTRAINED
    return extension("full-network", "Colored MNIST with the paper's network", rows, REVERSED, scales)


def _searched(name: str) -> Experiment:
    """DRM's 8 draws in either stage, and as many for ERM, over the paper's ranges: the batch size too."""
    scales = like_drm(name, seeds=8, searched=True)
    scales["laptop"] = replace(scales["laptop"], space=SMALL_IMAGES, draws=8)
    title = f"{DATASETS[name].title}, with the paper's search"
    return extension(f"search-{name}", title, ("erm", BATCHES_ONLY, "drm"), REVERSED, scales)


def _objectives() -> Experiment:
    others = "irm", "vrex", "coral", "groupdro"
    rows = "erm", "drm", *(row for other in others for row in (other, f"drm+{other}"))
    title = "Colored MNIST, DRM's batches with other objectives"
    return extension("objectives", title, rows, REVERSED, like_drm("colored-mnist"))


def _resnet_size() -> Experiment:
    """The ResNet-18 row of Table 2, with nothing changed but the side of its images."""
    row = matchdg.RESNET_ROW
    larger = replace(
        row.scales["laptop"],
        dataset=dataset("turned-mnist", **{**row.scales["laptop"].dataset.options, "size": 56}),
        model=Part("scratch-resnet18", {"scaling": "mnist"}),
        seeds=3,
    )
    title = "Rotated MNIST with ResNet-18, on images of twice the side"
    return extension(
        "resnet-size", title, ("erm", "perfmatch"), row.columns, {**row.scales, "laptop": larger}
    )


def _chars74k_causes() -> Experiment:
    """The match penalty is summed over the logits, of which Table 2 has 10 and Chars74K 62."""
    table = matchdg.CHARS74K
    rows = (
        "erm",
        "randmatch",
        variant(RANDMATCH, "randmatch-scaled", "RandMatch, weight × 10/62", match_weight=round(1 / 62, 4)),
        "csd",
        variant(CSD, "csd-equal-steps", "CSD on ERM's batches", table_batches=True),
    )
    title = "Chars74K, one change at a time"
    return replace(extension("chars74k-causes", title, rows, table.columns, table.scales), average=True)


def _chars74k_search() -> Experiment:
    """The first draw is Table 2's settings. Phase 1 has no weight to search."""
    table, weight = matchdg.CHARS74K, Hyper(0.1, power(10, -3, -1))
    own: matchdg.Hparams = {
        "csd": {"table_batches": True},
        "randmatch": {"match_weight": weight},
        "matchdg": {"match_weight": weight},
        "mdghybrid": {"match_weight": weight, "augmentation_weight": weight},
    }

    def searched(config: ScaleConfig) -> ScaleConfig:
        return replace(
            config,
            space={**config.space, "lr": Hyper(0.01, power(10, -2.5, -1.5))},
            hparams={**config.hparams, **own},
            draws=3,
            draws_by_method={"phase-1": 1},
            note="Every method takes the same steps, and is searched on the sources' validation data.",
        )

    scales = {scale: searched(config) for scale, config in table.scales.items()}
    title = "Chars74K, with equal steps and a search"
    return replace(extension("chars74k-search", title, table.methods, table.columns, scales), average=True)


EXPERIMENTS = (
    _ablation("colored-mnist"),
    _ablation("dsprites"),
    _gaps("colored-mnist"),
    _gaps("dsprites"),
    _flipped_fashion(),
    _flipped_mnist(),
    _details("mnist", "Rotated MNIST"),
    _details("fashion", "Rotated Fashion-MNIST"),
    _candidates(),
    _crossover("colored-mnist", "-90%", like_drm("colored-mnist", searched=True)),
    _crossover("slab", "target", _slabs()),
    _crossover("rotated-mnist", "0", like_drm("rotated-mnist", searched=True)),
)
CONTROLS = (
    _full_network(),
    _searched("colored-mnist"),
    _searched("dsprites"),
    _objectives(),
    _resnet_size(),
    _chars74k_causes(),
    _chars74k_search(),
)
