"""The ledger: every claim with its verdicts, as frames and as ``dgrepro claims`` prints it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from math import isnan, nan
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from dgrepro.analysis.render import as_csv, wrapped
from dgrepro.claims import drm, matchdg, wording
from dgrepro.claims.evidence import CONCLUSIONS, OURS, RecordJudge, conclusion
from dgrepro.claims.grammar import UNTESTED, Claim, Judgement, Measured
from dgrepro.claims.printed import on_printed
from dgrepro.errors import check_name, counted
from dgrepro.published import SOURCES
from dgrepro.runs.store import Store, store_or_default

if TYPE_CHECKING:  # the commands print the same rows without it
    from pandas import DataFrame

Row = dict[str, Any]

CLAIMS = (*drm.CLAIMS, *matchdg.CLAIMS)
_NO_RESULT: Row = {"comparison": "", "needs": "", "seeds": 0, "mean": nan, "low": nan, "high": nan}
_NO_RESULT |= {"text": "", "margin": nan, "score": nan, "baseline_score": nan}
_CSV_COLUMNS = (
    *("claim", "paper", "section", "words", "evidence", "scale", "verdict", "comparisons", "measured"),
    *("seeds", "mean", "low", "high", "note", "command", "protocol", "conclusion"),
)
_LEGEND = (
    "A ± is a 95% interval. Only the published protocol reproduces a claim; other runs support it or do "
    "not. Where our records give several estimates, the first is the primary one."
)


def ledger(store: Store | None = None, *, seeds: int | None = None) -> "DataFrame":
    """Test each claim of both papers on our records, and on the paper's own numbers.

    A claim's *primary estimate* comes from the first of these whose runs are all recorded: the published
    protocol; full size without the hyperparameter search; reduced scale with the search; and reduced scale.
    Smoke runs are never evidence.

    Args:
        store: Where records are looked up; by default yours, and then the shipped ones.
        seeds: How many seeds to read; by default, each experiment's own number.

    Returns:
        A row for each claim and each body of evidence on it, with these columns.

        - ``claim`` (its name), ``paper``, ``section`` (empty for a question of ours) and ``words``.
        - ``evidence`` is ``our records`` or a publication. Ours has a ``scale``, a ``protocol`` in words and
          a ``study``. ``main`` marks the primary estimate, and the paper's own numbers.
        - ``verdict`` is ``holds``, ``fails``, ``inconclusive`` or ``untested``. Where printed spreads leave
          it open, it is ``means agree`` or ``means disagree``.
        - ``conclusion``, on our records, is ``reproduced`` or ``not reproduced`` at the published protocol,
          and otherwise ``supported``, ``not supported``, ``inconclusive``, ``not testable at this scale`` or
          ``not tested``.
        - ``result`` says what was observed, ``reason`` why it was judged so, ``caveat`` what the verdict
          leaves out, and ``note`` how the runs were set up. ``uncovered`` names the claim's data sets that
          the verdict does not cover.
        - ``comparisons`` and ``measured`` count the comparisons, and those with a result. The other columns
          of :func:`comparisons` describe the one that is least favourable to the claim.
        - ``command`` would supply the records that are missing.

    Raises:
        UsageError: If ``store`` is no :class:`~dgrepro.Store`, or ``seeds`` is out of range.

    Example:
        >>> rows = ledger().query("claim == 'drm-beats-erm' and main")
        >>> rows.evidence.tolist(), rows.protocol.iloc[0], rows.conclusion.iloc[0]
        (['our records', 'DRM paper'], 'full size, no search', 'supported')
    """
    from pandas import DataFrame

    return DataFrame(ledger_rows(store, seeds))


def comparisons(store: Store | None = None, *, seeds: int | None = None) -> "DataFrame":
    """List the comparisons behind each row of the :func:`ledger`.

    Args:
        store: Where records are looked up; by default yours, and then the shipped ones.
        seeds: How many seeds to read; by default, each experiment's own number.

    Returns:
        ``claim``, ``evidence``, ``scale``, ``protocol``, ``study``, ``main`` and the claim's ``conclusion``,
        as there. The ``comparison`` in words, and what it ``needs``. Its ``seeds``, ``mean``, ``low`` and
        ``high``, the last three also as ``text``; the method's ``score`` and the ``baseline_score``. The
        ``margin`` by which the mean is on the claimed side, and its own ``verdict`` and ``reason``.

    Raises:
        UsageError: If ``store`` is no :class:`~dgrepro.Store`, or ``seeds`` is out of range.
    """
    from pandas import DataFrame

    return DataFrame(
        keys | _numbers(m) | {"verdict": m.verdict, "reason": m.reason}
        for _, judged, _, keys in _judgements(store, seeds, CLAIMS)
        for m in judged.measured
    )


def ledger_rows(
    store: Store | None = None, seeds: int | None = None, claims: Sequence[Claim] = CLAIMS
) -> list[Row]:
    """The rows of :func:`ledger`, without pandas."""
    rows = []
    for claim, judged, others, keys in _judgements(store, seeds, claims):
        measured = wording.worst_first(judged)
        remark = claim.remark if keys["main"] and judged.evidence == OURS else ""
        rows.append(
            {"claim": claim.name, "paper": claim.paper, "section": claim.section, "words": claim.words}
            | keys
            | {"verdict": judged.verdict, "result": wording.result(judged)}
            | {"reason": wording.reason(claim, judged)}
            | {"caveat": f"{wording.caveat(claim, judged, others)} {remark}".strip()}
            | {"uncovered": ", ".join(judged.untested)}
            | {"comparisons": len(judged.measured), "measured": len(measured)}
            | (_numbers(measured[0]) if measured else _NO_RESULT)
            | {"note": " ".join(judged.notes), "command": " && ".join(judged.commands)}
        )
    return rows


def ledger_as(format: str, store: Store | None = None) -> str:
    """The ledger as ``text`` or ``csv``."""
    check_name(format, ("text", "csv"), "format")
    rows = ledger_rows(store)
    if format == "csv":
        return as_csv([row | _csv_numbers(row) | {"note": _grounds(row)} for row in rows], _CSV_COLUMNS)
    papers = {paper: next(iter(sources.values())) for paper, sources in SOURCES.items()}
    origins = [*papers.values(), "our questions"]
    counts = Counter(
        (papers[row["paper"]] if row["section"] else "our questions", row["conclusion"])
        for row in rows
        if row["main"]
    )
    tally = [[name, *(counts[origin, name] for origin in origins)] for name in CONCLUSIONS]
    lines = [*tabulate(tally, ["on our records", *origins]).splitlines(), "", _LEGEND]
    for (words, paper, section), own_rows in groupby(rows, itemgetter("words", "paper", "section")):
        origin = f"{papers[paper]}, section {section}" if section else "our question"
        lines += ["", f"{words} ({origin})"]
        for row in own_rows:
            if row["verdict"] == UNTESTED and row["evidence"] != OURS:
                continue
            evidence = f"{row['evidence']} ({row['protocol']})" if row["protocol"] else row["evidence"]
            lines.append(f"  - {evidence}: {row['conclusion'] or row['verdict']}. {_grounds(row)}".rstrip())
            if row["command"] and row["main"]:
                lines.append(f"    To complete it: {row['command']}")
    return wrapped(lines, indent=4)


def _judgements(
    store: Store | None, seeds: int | None, claims: Sequence[Claim]
) -> Iterator[tuple[Claim, Judgement, Sequence[Judgement], Row]]:
    """Each claim's judgements, with the columns that identify each. A main one comes with the others."""
    judge = RecordJudge(store_or_default(store), seeds)
    for claim in claims:
        on_publications = [on_printed(claim, source) for source in SOURCES[claim.paper].values()]
        for first, *rest in (judge.judgements(claim), on_publications):
            others = [other for other in rest if other.verdict != UNTESTED]
            for each in (first, *others):
                keys: Row = {"claim": claim.name, "evidence": each.evidence, "scale": each.scale}
                keys |= {"protocol": each.protocol, "study": each.study, "main": each is first}
                keys["conclusion"] = conclusion(claim, each) if each.evidence == OURS else ""
                yield claim, each, others if each is first else (), keys


def _numbers(m: Measured) -> Row:
    row = _NO_RESULT | {"comparison": m.contrast.subject, "needs": m.contrast.bounds}
    if m.result:
        row |= {name: value for name, value in vars(m.result).items() if value is not None}
        row |= {"seeds": m.seeds, "text": wording.estimate_text(m), "margin": m.margin}
        row |= dict(zip(("score", "baseline_score"), m.scores, strict=False))
    return row


def _csv_numbers(row: Row) -> Row:
    ends = {name: "" if isnan(row[name]) else f"{row[name]:.2f}" for name in ("mean", "low", "high")}
    return ends | {"seeds": row["seeds"] or ""}


def _grounds(row: Row) -> str:
    """The sentences of a row, for the formats that have one place for them all."""
    runs = f"It has {counted(row['seeds'], 'seed')} of {row['study']}." if row["study"] else ""
    return " ".join(filter(None, [row["result"], row["reason"], row["caveat"], runs, row["note"]]))
