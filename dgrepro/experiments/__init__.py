"""Which runs make each table, at each scale. These are declarations, and load no torch."""

from dgrepro.experiments import balancing, demo, drm, extensions, matchdg, real_data, real_shortcuts
from dgrepro.experiments.base import SCALES, Experiment, ScaleConfig, TableColumn

__all__ = ["EXPERIMENTS", "SCALES", "Experiment", "ScaleConfig", "TableColumn"]

_DECLARED = (
    *drm.EXPERIMENTS,
    *matchdg.EXPERIMENTS,
    *extensions.EXPERIMENTS,
    *balancing.EXPERIMENTS,
    *extensions.CONTROLS,
    *real_data.EXPERIMENTS,
    *real_shortcuts.EXPERIMENTS,
    *demo.EXPERIMENTS,
)
EXPERIMENTS = {experiment.name: experiment for experiment in _DECLARED}
