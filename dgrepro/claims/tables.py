"""A verdict on each printed table of both papers."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import TYPE_CHECKING, Any

from dgrepro.analysis.cells import UNJUDGED, Cell, grouped
from dgrepro.analysis.render import listed
from dgrepro.analysis.rows import cells_of
from dgrepro.claims.evidence import (
    AS_PUBLISHED,
    FULL_SIZE,
    NOT_REPRODUCED,
    NOT_SUPPORTED,
    NOT_TESTABLE,
    NOT_TESTED,
    REDUCED,
    REPRODUCED,
    SUPPORTED,
    RecordJudge,
    conclusion,
)
from dgrepro.claims.grammar import HOLDS, INCONCLUSIVE, Claim, Contrast, Judgement, contrasts
from dgrepro.claims.ledger import CLAIMS
from dgrepro.claims.reductions import broken_by, is_frozen
from dgrepro.errors import counted
from dgrepro.experiments import EXPERIMENTS, Experiment
from dgrepro.experiments.summaries import SUMMARIES
from dgrepro.published import AVERAGE, SOURCES
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import Study

if TYPE_CHECKING:
    from pandas import DataFrame

Row = dict[str, Any]

NOT_RUN, PARTLY_FULL_SIZE = "not run", "reduced scale, partly at full size"
MOSTLY_REPRODUCED, DIFFERS = "mostly reproduced", "figures differ"
PARTLY_SUPPORTED, PARTLY_TESTED = "partly supported", "partly tested"
# The DRM paper's other tables are each named by their data set.
_SUBJECTS = {
    ("drm", "1"): "Summary under correlation shift",
    ("drm", "2"): "Summary on DomainBed",
    ("matchdg", "1"): "The slab dataset",
    ("matchdg", "2"): "Rotated MNIST and Fashion-MNIST",
    ("matchdg", "3"): "Quality of phase 1's matches",
    ("matchdg", "7"): "Rotations, tested on one side",
    ("matchdg", "10"): "Fractions of true matches",
    ("matchdg", "11"): "Quality of the classifiers' matches",
}
_CELL_WORDS = {"consistent": "consistent with ours", "differs": "clearly different from ours"}


def table_verdicts(store: Store | None = None) -> "DataFrame":
    """Give each printed table of both papers a verdict.

    A table that was run as published is judged by its figures for held-out domains. It is ``reproduced`` if
    all of them are, ``mostly reproduced`` if more than half are, ``figures differ`` if more than half do, and
    otherwise ``inconclusive``.

    Any other table is judged by the primary estimates of the paper's claims that rest on it, or of our
    questions if the paper makes no claim. It is ``supported`` if a claim is and none goes against the paper.
    If one does, the table is ``partly supported`` while some comparison holds, and else ``not supported``.
    It can also be ``inconclusive``, ``not testable at this scale`` or ``not tested``. A table that sums up
    others is ``partly tested`` until each of them is tested.

    Args:
        store: Where records are looked up; by default yours, and then the shipped ones.

    Returns:
        A row for each table, in the papers' order, with its ``source``, number (``table``) and ``subject``,
        an ``experiment`` to give to :func:`dgrepro.notebook.link`, and our ``protocol`` in words. ``figures``
        counts what it prints, without averages and rows that we only quote, and ``ran`` those for which we
        have a result that can test the paper. A summary counts the figures of the tables that it sums up.
        The ``reason`` for the ``verdict`` is a sentence.

    Raises:
        UsageError: If ``store`` is no :class:`~dgrepro.Store`.

    Example:
        >>> tables = table_verdicts().set_index("experiment")
        >>> tables.loc["matchdg/lenet", ["table", "protocol", "verdict"]].tolist()
        ['8', 'as published', 'mostly reproduced']
    """
    from pandas import DataFrame

    store = store_or_default(store)
    judge = RecordJudge(store)
    primary = {claim: judge.judgements(claim)[0] for claim in CLAIMS}
    printed = grouped((e for e in EXPERIMENTS.values() if e.table), lambda e: (e.paper, e.table))
    rows = {key: _table(experiments, primary, store) for key, experiments in printed.items()}
    for name, card in SUMMARIES.items():
        rows["drm", card.table] = _summary(name, [rows["drm", each.table] for each in card.experiments])
    named = []
    for paper, table in sorted(rows, key=lambda key: (key[0], int(key[1]))):
        row = rows[paper, table]
        subject = _SUBJECTS.get((paper, table)) or EXPERIMENTS[row["experiment"]].title
        source = next(iter(SOURCES[paper].values()))
        named.append({"source": source, "table": table, "subject": subject} | row)
    return DataFrame(named)


def _table(experiments: Sequence[Experiment], primary: Mapping[Claim, Judgement], store: Store) -> Row:
    cells = [
        cell
        for experiment in experiments
        for scale in dict.fromkeys(["paper", experiment.scale("laptop")])
        for cell in cells_of(Study(experiment.name, scale=scale), store)
        if cell.published and not cell.quoted
    ]
    figures = grouped((c for c in cells if c.setting != AVERAGE), lambda c: (c.dataset, c.method, c.setting))
    results = [[c for c in same if c.values and not broken_by(c)] for same in figures.values()]
    # The nearest of a figure's results stands for it.
    ran = [min(same, key=lambda cell: (not cell.whole, cell.scale != "paper")) for same in results if same]
    judged = [cell for cell in ran if cell.verdict not in UNJUDGED]
    first = experiments[0]
    row: Row = {"experiment": first.name, "protocol": NOT_RUN}
    row |= {"figures": len(figures), "ran": len(ran)}
    broken = [cell for cell in cells if cell.values and broken_by(cell)]
    if broken and not ran:
        return row | {"protocol": REDUCED, "verdict": NOT_TESTABLE, "reason": _observed(broken)}
    if not ran:
        return row | {"verdict": NOT_TESTED, "reason": "We have not run this table."}

    claims = _claims_on(first, primary)
    if len(judged) == len(figures):
        # The slab table also prints accuracies on the training domains, which any implementation gets right.
        held_out = [cell for cell in judged if not cell.setting.startswith("source")]
        reason = _sentence(*_on_figures(held_out), _on_claims(claims, first))
        return row | {"protocol": AS_PUBLISHED, "verdict": _by_figures(held_out), "reason": reason}
    full_size = sum(cell.scale == "paper" for cell in ran)
    protocol = {0: REDUCED, len(ran): FULL_SIZE}.get(full_size, PARTLY_FULL_SIZE)
    clauses = [_on_claims(claims, first)]
    if gaps := [fmean(c.values.values()) - c.published[0].mean for c in ran if c.metric == "accuracy"]:
        distance, lower = fmean(map(abs, gaps)), sum(gap < 0 for gap in gaps)
        clauses.append(
            f"our accuracies are {distance:.1f} points from the printed ones on average, and lower in "
            f"{lower} of {len(gaps)} cells"
        )
    if judged:
        clauses.append(f"at the published protocol, {_on_figures(judged)[0]}")
    if averages := [cell for cell in broken if cell.setting == AVERAGE]:
        clauses.append(f"we leave out {_beside_published(averages)}, because {broken_by(averages[0])}")
    return row | {"protocol": protocol, "verdict": _by_claims(claims, first), "reason": _sentence(*clauses)}


def _summary(name: str, parts: Sequence[Row]) -> Row:
    by_verdict = grouped(parts, lambda part: part["verdict"])
    if len(by_verdict) == 1:
        (verdict,) = by_verdict
    elif by_verdict.keys() <= {NOT_TESTED, NOT_TESTABLE}:
        verdict = NOT_TESTABLE
    else:
        verdict = PARTLY_TESTED if by_verdict.keys() & {NOT_TESTED, NOT_TESTABLE} else PARTLY_SUPPORTED
    protocols = {part["protocol"] for part in parts} - {NOT_RUN} or {NOT_RUN}
    if len(protocols) > 1:
        protocols = {FULL_SIZE if protocols == {FULL_SIZE, AS_PUBLISHED} else PARTLY_FULL_SIZE}
    groups = [
        f"“{each}” on {listed(EXPERIMENTS[part['experiment']].title for part in same)}"
        for each, same in by_verdict.items()
    ]
    return {
        "experiment": name,
        "protocol": protocols.pop(),
        "figures": sum(part["figures"] for part in parts),
        "ran": sum(part["ran"] for part in parts),
        "verdict": verdict,
        "reason": f"It summarises {len(parts)} tables, whose verdicts are {'; '.join(groups)}.",
    }


def _reads(each: Contrast, table: Experiment) -> bool:
    """Under another selection rule, a comparison is not of the table's figures."""
    return not each.selection and any((c.paper, c.table) == (table.paper, table.table) for c in each.columns)


def _claims_on(table: Experiment, primary: Mapping[Claim, Judgement]) -> dict[Claim, Judgement]:
    """The paper's claims that rest on a table, or our questions if it makes none."""
    resting = {
        claim: judged
        for claim, judged in primary.items()
        if any(_reads(each, table) and not each.elsewhere for each in contrasts(claim.test))
    }
    return {claim: judged for claim, judged in resting.items() if claim.section} or resting


def _conclusion_on(table: Experiment, claim: Claim, judged: Judgement) -> str:
    """A claim over several tables says nothing of one that its primary estimate leaves out."""
    if judged.broken_by or any(m.result and _reads(m.contrast, table) for m in judged.measured):
        return conclusion(claim, judged)
    return NOT_TESTABLE if judged.untested else NOT_TESTED


def _by_figures(cells: Sequence[Cell]) -> str:
    counts = Counter(cell.verdict for cell in cells)
    if counts["reproduced"] > len(cells) / 2:
        return REPRODUCED if counts["reproduced"] == len(cells) else MOSTLY_REPRODUCED
    return DIFFERS if counts["differs"] > len(cells) / 2 else INCONCLUSIVE


def _by_claims(claims: Mapping[Claim, Judgement], table: Experiment) -> str:
    conclusions = {_conclusion_on(table, claim, judged) for claim, judged in claims.items()}
    if conclusions & {NOT_SUPPORTED, NOT_REPRODUCED}:
        return PARTLY_SUPPORTED if HOLDS in _comparisons(claims, table).values() else NOT_SUPPORTED
    return SUPPORTED if conclusions & {SUPPORTED, REPRODUCED} else INCONCLUSIVE


def _comparisons(claims: Mapping[Claim, Judgement], table: Experiment) -> dict[Contrast, str]:
    measured = (m for judged in claims.values() if not judged.broken_by for m in judged.measured)
    return {m.contrast: m.verdict for m in measured if m.result and _reads(m.contrast, table)}


def _on_figures(cells: Sequence[Cell]) -> list[str]:
    """A clause for each publication that prints these cells."""
    pairs = ((figure.source, cell.verdict_on(figure)) for cell in cells for figure in cell.published)
    clauses: list[str] = []
    for source, same in grouped(pairs, itemgetter(0)).items():
        whose = f"the {source}'s " if clauses else ""
        noun = "figure" if clauses else "held-out figure"
        clauses.append(_tally(Counter(verdict for _, verdict in same), whose, noun))
    return clauses


def _on_claims(claims: Mapping[Claim, Judgement], table: Experiment) -> str:
    counts = Counter(_conclusion_on(table, claim, judged) for claim, judged in claims.items())
    if all(claim.section for claim in claims):
        clause = _tally(counts, "the paper's ", "claim")
    else:
        clause = f"the paper makes no claim about this table, and {_tally(counts, 'our ', 'question')}"
    verdicts = list(_comparisons(claims, table).values())
    if (counts[NOT_SUPPORTED] or counts[NOT_REPRODUCED]) and len(verdicts) > len(claims):
        clause += f", although {verdicts.count(HOLDS)} of the {len(verdicts)} separate comparisons hold"
    return clause


def _tally(counts: Counter[str], whose: str, noun: str) -> str:
    """As in ``of the paper's 3 claims, 2 are supported and 1 is not tested``."""

    def predicate(verdict: str) -> str:
        return f"{'is' if counts[verdict] == 1 else 'are'} {_CELL_WORDS.get(verdict, verdict)}"

    subject = whose + counted(counts.total(), noun)
    if len(counts) == 1:
        return f"{subject if whose else f'the {subject}'} {predicate(*counts)}"
    return (
        f"of {subject}, {listed(f'{count} {predicate(verdict)}' for verdict, count in counts.most_common())}"
    )


def _observed(cells: Sequence[Cell]) -> str:
    """Why a table's runs are no test, and what they showed of the paper's own method all the same."""
    clauses = [f"our runs are no test, because {broken_by(cells[0])}"]
    setting = "-90%" if any(cell.setting == "-90%" for cell in cells) else AVERAGE
    if shown := [
        c for c in reversed(cells) if c.setting == setting and c.method in ("drm", "mdghybrid", "erm")
    ]:
        frozen = any(is_frozen(record.spec.dataset) for record in cells[0].records)
        how = " with frozen features" if frozen else ""
        clauses.append(f"on {setting}{how} we observed {_beside_published(shown)}")
    return _sentence(*clauses)


def _beside_published(cells: Sequence[Cell]) -> str:
    return listed(f"{c.label}'s {c.estimate:.1f} (published: {c.published[0].mean:.1f})" for c in cells)


def _sentence(*clauses: str) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."
