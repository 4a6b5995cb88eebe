"""The reductions of ours that leave a run unable to test a claim.

Each is recognised from how the run was set up and never from its score, so a result cannot be set aside for
going against a paper. The ledger still reports what such runs observed.
"""

from dgrepro.analysis.cells import Cell
from dgrepro.analysis.rows import EARLY_PENALTY_NOTE
from dgrepro.spec import Part

# Each is a clause that can follow "because".
SMALL_CELEBA = "our copy of CelebA has only a small part of the paper's images"
FROZEN = "we train on the features of a frozen network, where the paper fine-tunes the whole network"
EARLY_PENALTY = (
    "our short schedule gives the penalties of IRM and VREx full weight before the first trained checkpoint"
)


def broken_by(cell: Cell) -> str:
    """The reduction that makes a cell's runs no test of a paper's claims, or nothing."""
    if cell.dataset.startswith("celeba") and any("altered" in record.provenance for record in cell.records):
        return SMALL_CELEBA
    if any(is_frozen(record.spec.dataset) for record in cell.records):
        return FROZEN
    return EARLY_PENALTY if cell.scale == "laptop" and EARLY_PENALTY_NOTE in cell.notes else ""


def is_frozen(dataset: Part) -> bool:
    """Whether a run's inputs are the cached features of a pretrained network."""
    return "trunk" in dataset.options
