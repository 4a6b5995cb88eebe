"""The DRM paper's tables, and the runs behind its Figures 4 and 5."""

from dataclasses import replace

from dgrepro.data.registry import DATASETS, dataset
from dgrepro.experiments.base import Experiment, ScaleConfig, each_held_out
from dgrepro.experiments.search import LARGE_IMAGES, PUBLISHED_STEPS, SMALL_IMAGES, Hyper, Space, whole_power
from dgrepro.spec import Part, domainbed

QUARTER_WIDTH = Part("mnist-cnn", {"width": 16})
FULL_WIDTH = Part("mnist-cnn", {"width": 64})
FROZEN_BACKBONE = "resnet18.a1_in1k"
RESNET50 = Part("resnet50", {"weights": "resnet50.tv_in1k"})

_BASELINES = (
    *("erm", "irm", "groupdro", "mixup", "mldg", "coral", "mmd"),
    *("dann", "cdann", "mtl", "sagnet", "arm", "vrex", "rsc"),
)
_LATER = (
    *("fish", "fishr", "and-mask", "sand-mask", "selfreg"),
    *("causirl-coral", "causirl-mmd", "mdsdi", "swad", "t3a"),
)
_LAPTOP_BATCH = 128  # over all training domains

_FROZEN_NOTE = (
    "These runs cannot test the paper's figures. They train an MLP on the features of a frozen ResNet-18, "
    "without augmentation, where the paper fine-tunes a ResNet-50. Compare these rows only with each other."
)


def fixed_batch(space: Space, size: int) -> Space:
    """``size`` rows from each training domain. A drawn batch size would make the cost a matter of luck."""
    return {**space, "batch_size": Hyper(size)}


def smoke(name: str) -> ScaleConfig:
    return ScaleConfig(
        dataset(name, stand_in=True, rows=100, size=8),
        Part("mnist-cnn", {"width": 8}),
        domainbed(steps=11, checkpoint_every=5),
        fixed_batch(SMALL_IMAGES, 8),
        seeds=2,
        probes=_curves,
    )


def _curves(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
    return ("test-curve",) if method in ("erm", "drm") and held_out == ("-90%",) else ()


def _correlation_shift(name: str) -> bool:
    return "-90%" in DATASETS[name].domains


def _laptop(name: str, data: Part, model: Part, space: Space) -> ScaleConfig:
    """Under correlation shift the best checkpoint passes quickly, so there are more of them."""
    every, draws = (40, 2) if _correlation_shift(name) else (100, 1)
    space = fixed_batch(space, round(_LAPTOP_BATCH / (len(DATASETS[name].domains) - 1)))
    return ScaleConfig(data, model, domainbed(801, every), space, draws=draws, probes=_curves)


def _small(name: str, **laptop_options: object) -> dict[str, ScaleConfig]:
    """Images of 28 px. The paper's baselines come from DomainBed's 20 draws, and DRM has 8."""
    paper = ScaleConfig(
        dataset(name, size=28),
        FULL_WIDTH,
        domainbed(PUBLISHED_STEPS, checkpoint_every=100),
        SMALL_IMAGES,
        draws=20,
        draws_by_method={"drm": 8},
    )
    laptop = _laptop(name, dataset(name, size=14, **laptop_options), QUARTER_WIDTH, SMALL_IMAGES)
    return {"smoke": smoke(name), "laptop": laptop, "paper": paper}


def _rendered(name: str, **laptop_options: bool) -> dict[str, ScaleConfig]:
    """Here the authors ran every row themselves, with 8 draws."""
    scales = _small(name, **laptop_options)
    scales["paper"] = replace(
        scales["paper"],
        protocol=domainbed(PUBLISHED_STEPS, checkpoint_every=300),
        draws=8,
        draws_by_method={"drm-extractor": 20},
    )
    note = "The paper does not say where it cuts each factor in two; we cut at the middle."
    scales["paper"] = replace(scales["paper"], note=note)
    if "grid" in laptop_options:
        note += " Only every fourth orientation and every second position is used."
    scales["laptop"] = replace(scales["laptop"], note=note)
    return _unscaled_matching(scales)


def _large(name: str) -> dict[str, ScaleConfig]:
    """Images of 224 px. DRM's batches are halved, and except on CelebA it has 8 draws to the others' 20."""
    paper = ScaleConfig(
        dataset(name, size=224),
        RESNET50,
        domainbed(PUBLISHED_STEPS, checkpoint_every=300),
        LARGE_IMAGES,
        draws=20,
        draws_by_method={} if _correlation_shift(name) else {"drm": 8},
        space_by_method={"drm": {"batch_size": Hyper(16, whole_power(2, 2, 4.5))}},
    )
    # The MLP starts from scratch, so it takes the learning rates of the network that does.
    space = {**LARGE_IMAGES, "lr": SMALL_IMAGES["lr"]}
    laptop = replace(
        _laptop(
            name, dataset(name, size=224, trunk=FROZEN_BACKBONE), Part("feature-mlp", {"width": 256}), space
        ),
        unavailable={"arm": "its context network needs images, and this scale trains on cached features"},
        note=_FROZEN_NOTE,
    )
    return {"smoke": smoke(name), "laptop": laptop, "paper": paper}


def _domainnet() -> dict[str, ScaleConfig]:
    scales = _large("domainnet")
    scales["paper"] = replace(
        scales["paper"],
        protocol=domainbed(PUBLISHED_STEPS, checkpoint_every=1000),
        space={**LARGE_IMAGES, "batch_size": Hyper(32, whole_power(2, 3, 5))},
        space_by_method={},
        note="The official archives hold duplicates that DomainBed deletes and `dgrepro data get` keeps.",
    )
    return scales


def _vlcs() -> dict[str, ScaleConfig]:
    """SWAD's authors narrow its tolerance on this data set alone."""
    narrower = {name: {"tolerance_ratio": 0.2} for name in ("swad", "drm+swad")}
    return {scale: replace(config, hparams=narrower) for scale, config in _large("vlcs").items()}


def _unscaled_matching(scales: dict[str, ScaleConfig]) -> dict[str, ScaleConfig]:
    """On three data sets the authors' code matches features as they are, not at unit length."""
    raw = {"drm-extractor": {"unit_length": False}}
    return {scale: replace(config, hparams=raw) for scale, config in scales.items()}


def _ten_headline_seeds(scales: dict[str, ScaleConfig]) -> dict[str, ScaleConfig]:
    """DRM varies too much between seeds for three to give a useful interval. ERM's are paired with its."""
    return scales | {"laptop": replace(scales["laptop"], seeds_by_method={"erm": 10, "drm": 10})}


def _table(number: int, name: str, scales: dict[str, ScaleConfig]) -> Experiment:
    card = DATASETS[name]
    methods = (*_BASELINES, *(() if _correlation_shift(name) else _LATER), "drm")
    columns = each_held_out(card.domains)
    return Experiment(
        f"drm/{name}",
        card.title,
        paper="drm",
        table=str(number),
        methods=methods,
        columns=columns,
        scales=scales,
        average=True,
    )


_TABLES = (
    _table(3, "colored-mnist", _ten_headline_seeds(_small("colored-mnist"))),
    _table(4, "3dshapes", _rendered("3dshapes")),
    _table(5, "dsprites", _ten_headline_seeds(_rendered("dsprites", grid=True))),
    _table(6, "celeba-hb", _large("celeba-hb")),
    _table(7, "celeba-ns", _unscaled_matching(_large("celeba-ns"))),
    _table(8, "rotated-mnist", _small("rotated-mnist")),
    _table(9, "vlcs", _vlcs()),
    _table(10, "pacs", _large("pacs")),
    _table(11, "office-home", _large("office-home")),
    _table(12, "terra-incognita", _large("terra-incognita")),
    _table(13, "domainnet", _domainnet()),
)


def _with_figure_probes(config: ScaleConfig) -> ScaleConfig:
    pictures = () if "trunk" in config.dataset.options else ("attention",)  # cached features have no layout
    swap = ("colour-swap",) if config.dataset.name == "colored-mnist" else ()

    def probes(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
        own = ("representation",) if method == "drm-extractor" else (*pictures, *swap)
        return tuple(sorted({*config.probes(method, held_out), *own}))

    return replace(config, draws=1, seeds_by_method={}, draws_by_method={}, probes=probes)


def _explanation(table: Experiment) -> Experiment:
    """The runs behind Figures 4 and 5: default hyperparameters, with -90% held out."""
    return Experiment(
        table.name.replace("drm/", "explanations/"),
        f"What ERM and DRM look at on {table.title}",
        paper="",
        table="",
        methods=("erm", "drm"),
        columns=each_held_out(("-90%",)),
        scales={scale: _with_figure_probes(config) for scale, config in table.scales.items()},
    )


EXPERIMENTS = (*_TABLES, *(_explanation(table) for table in _TABLES if table.columns[-1].name == "-90%"))
