"""Spurious correlations in real images: CelebA's faces, chest X-rays, and how much data DRM needs.

Their seeds were fixed here before they ran.
"""

from dataclasses import replace

from dgrepro.data.registry import DATASETS, dataset
from dgrepro.experiments import drm, matchdg
from dgrepro.experiments.base import Experiment, TableColumn, each_held_out
from dgrepro.experiments.extensions import REVERSED, extension, like_drm
from dgrepro.experiments.search import LARGE_IMAGES
from dgrepro.spec import Part, domainbed

_WITH_REFERENCE = "erm", "drm", "rwg"
# About the size of a domain of CelebA-HB and of CelebA-NS in our copy, and then in the DRM paper's.
ROWS_A_DOMAIN = 600, 1100, 3000, 8000


def _figure_probes(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
    """What the DRM paper's Figures 4 and 5 show, without any single face."""
    return ("representation",) if method == "drm-extractor" else ("mean-attribution",)


def _fine_tuned_celeba(name: str) -> Experiment:
    scales = like_drm(name)
    scales["laptop"] = replace(
        scales["laptop"],
        dataset=dataset(name, size=64),
        model=Part("resnet18", {"weights": drm.FROZEN_BACKBONE}),
        protocol=domainbed(501, checkpoint_every=25),
        space=drm.fixed_batch(LARGE_IMAGES, 32),
        unavailable={},
        note="",
    )
    scales = {scale: replace(config, probes=_figure_probes) for scale, config in scales.items()}
    title = f"{DATASETS[name].title}, with the whole network fine-tuned"
    return extension(name, title, _WITH_REFERENCE, REVERSED, scales)


def _data_size() -> Experiment:
    scales = {
        scale: replace(config, probes=lambda method, held_out: ())
        for scale, config in like_drm("colored-mnist").items()
    }
    smaller = (TableColumn(f"{rows} rows", ("-90%",), options={"rows": rows}) for rows in ROWS_A_DOMAIN)
    columns = *smaller, TableColumn("all rows", ("-90%",))
    title = "Colored MNIST, by the number of images in each training domain"
    return extension("data-size", title, _WITH_REFERENCE, columns, scales)


def _xrays(shifted: bool) -> Experiment:
    """The networks, schedules and weights are those of Jiles and Chakraborty's Table 6."""
    table, name = matchdg.CHEST_XRAYS, "two-hospital-xrays"
    scales = {}
    for scale, config in table.scales.items():
        data = dataset(name, **config.dataset.options, shifted=shifted)
        scales[scale] = replace(config, dataset=data, seeds=config.seeds if scale == "smoke" else 5)
    key, how = ("xrays", "class 0 shifted in the sources") if shifted else ("xrays-unshifted", "no shift")
    title, columns = f"{DATASETS[name].title}, with {how}", each_held_out(DATASETS[name].domains)
    return replace(extension(key, title, table.methods, columns, scales), average=True)


EXPERIMENTS = (
    _fine_tuned_celeba("celeba-hb"),
    _fine_tuned_celeba("celeba-ns"),
    _data_size(),
    _xrays(shifted=True),
    _xrays(shifted=False),
)
