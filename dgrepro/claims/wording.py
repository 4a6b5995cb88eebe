"""A verdict in sentences: what was observed, why it was judged so, and what qualifies it."""

from collections.abc import Sequence

from dgrepro.analysis.render import listed
from dgrepro.claims.evidence import OURS, conclusion, why_untested
from dgrepro.claims.grammar import (
    FAILS,
    HOLDS,
    INCONCLUSIVE,
    UNTESTED,
    Claim,
    Judgement,
    Measured,
    dataset_title,
)
from dgrepro.claims.printed import AGREE, DISAGREE

_WORST_FIRST = FAILS, DISAGREE, INCONCLUSIVE, AGREE, HOLDS
_MOST_QUOTED = 3  # comparisons that go against a claim; the frame of comparisons has the rest
_SHORTFALL_WORDS = {"seeds": "seeds", "draws": "hyperparameter configurations"}


def worst_first(judged: Judgement) -> list[Measured]:
    """The comparisons that have a result, beginning with the least favourable to the claim."""
    measured = [m for m in judged.measured if m.result]
    return sorted(measured, key=lambda m: (_WORST_FIRST.index(m.verdict), m.margin))


def estimate_text(m: Measured) -> str:
    """A comparison's estimate, as in ``+56.7 ± 2.7``."""
    if m.result is None:
        return ""
    digits = 1 if m.seeds or m.result.high is not None else 2  # as figures without a spread are printed
    sign = "+" if m.contrast.baseline else ""
    return format(m.result, f"{sign}.{digits}f")


def result(judged: Judgement) -> str:
    """What was observed: the least favourable comparisons, each with both of its scores."""
    measured = worst_first(judged)
    if len(measured) <= 2:
        return " ".join(f"{_stated(m)}, and the claim needs it {m.contrast.bounds}." for m in measured)
    against = [m for m in measured if m.margin <= 0]
    worst, *others = measured[:1] + [m for m in against[:_MOST_QUOTED] if m is not measured[0]]
    sentences = [
        f"In {len(measured) - len(against)} of {len(measured)} comparisons the mean is on the claimed side.",
        f"In the least favourable, {_stated(worst)}, and the claim needs it {worst.contrast.bounds}.",
    ]
    # A gap to the strongest rival is easily misread without the gap to ERM.
    same_row = worst.contrast.method, "erm", worst.contrast.columns
    to_erm = [m for m in measured if (m.contrast.method, m.contrast.baseline, m.contrast.columns) == same_row]
    sentences += [f"{_stated(m)}." for m in dict.fromkeys([*others, *to_erm]) if m is not worst]
    return " ".join(sentences)


def reason(claim: Claim, judged: Judgement) -> str:
    """Why the verdict is what it is, where the intervals do not make that plain."""
    if judged.evidence != OURS:
        return ""
    if judged.broken_by:
        return f"These runs cannot test the claim, because {judged.broken_by}."
    if judged.verdict == UNTESTED:
        return why_untested(claim) or "The runs that would test the claim have no records."
    deciding = {FAILS: (FAILS,), INCONCLUSIVE: (INCONCLUSIVE, UNTESTED)}.get(judged.verdict, ())
    reasons = sorted({m.reason for m in judged.measured if m.verdict in deciding})
    # A failure needs no reason if some comparison goes plainly against the claim.
    return " ".join(reasons) if all(reasons) else ""


def caveat(claim: Claim, judged: Judgement, others: Sequence[Judgement]) -> str:
    """What a verdict leaves out, with those of the ``others`` that disagree with it or were set aside."""
    if judged.evidence != OURS:
        return ""
    sentences = [
        f"It rests on {has} of the {declared} declared {_SHORTFALL_WORDS[name]}."
        for name, (has, declared) in judged.shortfalls.items()
    ]
    if judged.untested:
        sentences.append(f"It covers {_datasets(judged)}, and leaves out {listed(judged.untested)}.")
    if judged.verdict != UNTESTED:
        sentences.append(why_untested(claim))
    for other in others:
        if other.broken_by:
            sentences.append(f"Our runs on {_datasets(other)} are no test, because {other.broken_by}.")
            sentences.append(f"There, {_stated(worst_first(other)[0])}.")
        elif other.verdict in (HOLDS, FAILS) and other.verdict != judged.verdict:
            sentences.append(f"In {other.study} ({other.protocol}) it is {conclusion(claim, other)}:")
            sentences.append(f"{_stated(worst_first(other)[0])}.")
    return " ".join(filter(None, sentences))


def _stated(m: Measured) -> str:
    """As in ``DRM − ERM on Colored MNIST (-90%) is +18.0 ± 1.4 (28.2 against 10.2; chance is 50)``."""
    details = []
    if m.contrast.baseline:
        details.append(" against ".join(f"{score:.1f}" for score in m.scores))
    if m.chance and min(m.scores) < m.chance:
        details.append(f"chance is {m.chance:.3g}")
    statement = f"{m.contrast.subject} is {estimate_text(m)}"
    return f"{statement} ({'; '.join(details)})" if details else statement


def _datasets(judged: Judgement) -> str:
    columns = (column for m in judged.measured if m.result for column in m.contrast.columns)
    return listed(dict.fromkeys(dataset_title(column.dataset) for column in columns))
