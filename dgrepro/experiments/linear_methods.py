"""The three logistic regressions that ``compare`` fits, as rows that a table of the report can declare.

They train no network, so their runs have no hyperparameters, one checkpoint, and a model of their own.
"""

from dgrepro.experiments.domainbed_methods import TOLD_THE_SHORTCUT
from dgrepro.experiments.search import MethodCard
from dgrepro.selection import BALANCED, VALIDATION
from dgrepro.spec import Part, domainbed

LINEAR_MODEL = Part("logistic-regression")
ONE_FIT = domainbed(steps=1, checkpoint_every=1)


def _card(name: str, label: str, rule: str, note: str = "") -> MethodCard:
    """The fit has already chosen its penalty by ``rule``, so no other rule can apply to its record."""
    return MethodCard(name, label, lambda common: {}, composes=False, rule=rule, trains_as=name, note=note)


LOGISTIC = _card("logistic", "Logistic regression", VALIDATION)
WEIGHTED_LOGISTIC = _card(
    "weighted-logistic",
    "Group-weighted logistic regression",
    VALIDATION,
    note=TOLD_THE_SHORTCUT,
)
DRM_LINEAR = _card(
    "drm-linear",
    "DRM-linear",
    BALANCED,
    note="it is our own method, logistic regression with the weights of find_shortcut",
)
CARDS = LOGISTIC, DRM_LINEAR, WEIGHTED_LOGISTIC
