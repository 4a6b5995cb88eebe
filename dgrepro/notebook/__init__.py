"""What every chapter needs: its parameters checked, its runs trained, its sentences and its rerun command.

A chapter calls :func:`start`, sets its parameters in a cell that papermill can override, and then calls
:func:`setup`. The functions here read those parameters from the notebook by their names, which are those of
the options of ``dgrepro run``.
"""

from dgrepro.analysis.markup import link
from dgrepro.notebook.outputs import answer, cite, figure, finding, keep, literal, show
from dgrepro.notebook.parameters import choices, start
from dgrepro.notebook.training import data_options, network, rerun, setup, sweep, train
from dgrepro.runs.choices import studies

__all__ = [
    "answer",
    "choices",
    "cite",
    "data_options",
    "figure",
    "finding",
    "keep",
    "link",
    "literal",
    "network",
    "rerun",
    "setup",
    "show",
    "start",
    "studies",
    "sweep",
    "train",
]
