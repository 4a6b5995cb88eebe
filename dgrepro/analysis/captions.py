"""A study's title and caption: what its numbers are, and all that qualifies them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from dgrepro.analysis.cells import Cell
from dgrepro.analysis.render import listed, name_cells, note_lines, search_size
from dgrepro.analysis.stats import UNCHANGED
from dgrepro.errors import counted
from dgrepro.experiments import ScaleConfig
from dgrepro.experiments.robustdg_methods import PHASE_1
from dgrepro.published import CAVEATS, SOURCES, SPREADS, Figure, RowAverage, cited, of_table, row_averages
from dgrepro.runs.plan import draws_of, seeds_of
from dgrepro.runs.study import Study, cards_of, config_of, declaration
from dgrepro.selection import RULES
from dgrepro.spec import Part

SMOKE = "Smoke scale only shows that the code runs. These numbers are not findings."
INTERVAL = "the mean over seeds ± its 95% Student t interval"
REDUCED = "This table is reduced from the published protocol, so its cells are not judged."
DRAWS = "A draw is one hyperparameter configuration that a seed tries."
# How a sentence names an option's value.
_OPTION_WORDS = {
    "rows": "{} training images in each domain",
    "turned_at": "rotation at {} px",
    "font_stride": "one font in every {}",
    "grid": "a coarser grid of images",
    "size": "images of {} px",
    "width": "a network width of {}",
    "trunk": "the frozen backbone {}",
    "steps": "{} steps",
    "epochs": "{} epochs",
    "checkpoint_every": "a checkpoint every {} steps",
    "batch_size": "batches of {} from each domain",
    "candidates": "{} candidate matches",
}


def title(study: Study, cells: Sequence[Cell]) -> str:
    """The experiment, where it was published, its scale, and whether the user has changed it."""
    experiment = declaration(study)
    origin = ""
    if experiment.paper and experiment.table:
        source, *_ = SOURCES[experiment.paper].values()
        origin = f" (Table {experiment.table} of {cited(source)})"
    changed = ", changed" if any(cell.changed for cell in cells) else ""
    return f"{experiment.title}{origin}, {study.scale} scale{changed}"


def legend(cells: Sequence[Cell], format: str, *more: str) -> list[str]:
    """How to read an entry: ours, the published figures in brackets, and their verdicts."""
    if cells[0].metric == "accuracy":
        lines = [f"Each entry is an accuracy in percent: {INTERVAL}."]
    else:
        lines = [f"Each entry is {INTERVAL}. Overlaps are in percent. Ranks start at 0, and lower is better."]
    figures = [figure for cell in cells for figure in cell.published]
    if sources := ", and then of ".join(dict.fromkeys(cited(figure.source) for figure in figures)):
        lines.append(f"The figures in brackets are those of {sources}.")
    kinds = [words for kind, words in SPREADS.items() if any(f.spread_kind == kind for f in figures)]
    if kinds and format == "html":  # the other formats leave the printed spreads out, to stay narrow
        lines.append(f"Where its kind is known, a published ± is {' or '.join(kinds)}, not a 95% interval.")
    if format != "latex" and any(within(cell, figure) for cell in cells for figure in cell.published):
        lines.append(
            "Consistent is weaker than reproduced: the 95% interval of our mean minus theirs includes 0, but "
            "the two could still be as far apart as the stated number of points."
        )
    lines += more
    return [" ".join(lines)] if format == "html" else lines


def within(cell: Cell, figure: Figure) -> str:
    """A wide interval is consistent with anything, so that verdict comes with its width."""
    return f"within {cell.within(figure):.1f}" if cell.verdict_on(figure) == "consistent" else ""


def search_sentence(cells: Sequence[Cell]) -> list[str]:
    """The seeds and hyperparameter configurations in words, if there is any result."""
    if not (size := search_size(cells)):
        return []
    seeds, draws = size.split(" × ")
    seed_noun = "seed" if seeds == "1" else "seeds"
    draw_noun = "configuration" if draws == "1" else "configurations"
    return [f"The results rest on {seeds} {seed_noun}, each with {draws} hyperparameter {draw_noun}."]


def selection_sentences(cells: Sequence[Cell]) -> list[str]:
    """Which rows were selected by which rule."""
    lines = []
    for rule, words in RULES.items():
        if selected := [cell for cell in cells if cell.selection == rule]:
            rows = name_cells(selected, among=cells)
            lines.append(
                f"For {rows}, model selection uses {words}." if rows else f"Model selection uses {words}."
            )
    return lines


def change_sentence(cells: Sequence[Cell]) -> list[str]:
    """What a changed row may be compared with, if there is one."""
    if not any(cell.changed for cell in cells):
        return []
    return [
        "A row with changes in parentheses is a different experiment from the published one, and is not "
        "judged. The unchanged row stands above it."
    ]


def caption(study: Study, cells: Sequence[Cell], on_store: Sequence[str]) -> list[str]:
    """All that qualifies a table's numbers. ``on_store`` says whose records they are, and what is missing."""
    ours = [cell for cell in cells if not cell.quoted]
    unchanged = [cell for cell in ours if not cell.changed]  # a changed row has its twin's selection rule
    lines = [*change_sentence(ours), *selection_sentences(unchanged), *_scale_sentence(study, ours)]
    if note := config_of(study).note:
        lines.append(note)
    lines += [
        *_unfinished(study, ours),
        *unequal_searches(ours),
        *_shared_seeds(ours),
        *precisions(ours),
        *on_store,
    ]
    lines += [*note_lines(ours), *_quotations(cells)]
    lines += dict.fromkeys(line for cell in cells for line in slips(study, cell))
    sources = dict.fromkeys(figure.source for cell in ours for figure in cell.published)
    return lines + [CAVEATS[source] for source in sources if source in CAVEATS]


def slips(study: Study, cell: Cell) -> list[str]:
    """A warning, if the cell's printed row misses its own average. Verdicts still take the row as printed."""
    experiment, dataset = declaration(study), config_of(study).dataset.name
    return [
        f"The table of {cited(row.figure.source)}, or our copy of it, may have a slip in the row for "
        f"{cell.label}. {row}"
        for row in _missed_averages(experiment.paper, experiment.table, dataset)
        if cell.published and row.figure.method == cell.method.removesuffix(UNCHANGED)
    ]


@cache
def _missed_averages(paper: str, table: str, dataset: str) -> list[RowAverage]:
    return [row for row in row_averages(of_table(paper, table, dataset)) if not row.agrees]


def precisions(cells: Iterable[Cell]) -> list[str]:
    """The papers compute in float32, so anything else is a departure."""
    by_run = {record.spec.id: record.provenance.get("precision") for c in cells for record in c.records}
    if not (reduced := list(by_run.values()).count("bfloat16")):
        return []
    runs = "every run" if reduced == len(by_run) else f"{reduced} of the {len(by_run)} runs"
    return [f"In {runs}, the featurizer computed in bfloat16 instead of float32."]


def _quotations(cells: Sequence[Cell]) -> list[str]:
    quoting = defaultdict(list)
    for cell in cells:
        for figure in cell.published:
            if figure.quoted_from:
                quoting[figure.source, figure.quoted_from].append(cell)
    lines = []
    for (source, origin), quoted in quoting.items():
        rows = name_cells(quoted, among=cells, whole_rows=True)
        lines.append(
            f"The figures of {cited(source)}{f' for {rows}' if rows else ''} are quoted from {origin}."
        )
    return lines


def _unfinished(study: Study, cells: Sequence[Cell]) -> list[str]:
    """Seeds and draws are declared before they run, so a table that has only some of them is provisional."""
    declared = {card.name: (len(seeds_of(study, card)), draws_of(study, card)) for card in cards_of(study)}
    short = [
        c for c in cells if c.values and _size(c) != declared.get(c.method.removesuffix(UNCHANGED), _size(c))
    ]
    if study.scale == "smoke" or not short:
        return []
    (usual, _), *unusual = Counter(declared.values()).most_common()
    sizes = [_size_words(*usual)]
    for size, _ in unusual:
        labels = [card.label for card in cards_of(study.unchanged) if declared[card.name] == size]
        sizes.append(f"{_size_words(*size)} for {listed(labels)}")
    return [f"Not every run is recorded yet. The table declares {', and '.join(sizes)}."]


def unequal_searches(cells: Sequence[Cell]) -> list[str]:
    """Names the cells whose seeds or draws are not those of most."""
    filled = [cell for cell in cells if cell.values]
    lines = []
    for (seeds, draws), _ in Counter(map(_size, filled)).most_common()[1:]:
        rows = name_cells([cell for cell in filled if _size(cell) == (seeds, draws)], among=cells)
        lines.append(f"Unlike the other cells, those of {rows} have {_size_words(seeds, draws)}.")
    return lines


def _shared_seeds(cells: Sequence[Cell]) -> list[str]:
    if len({frozenset(cell.values) for cell in cells if cell.values}) < 2:
        return []
    return [
        "An average or a paired gap uses only the seeds that its cells share, so it may differ from the "
        "average or the difference of their means."
    ]


def _size(cell: Cell) -> tuple[int, int]:
    return len(cell.values), cell.draws


def _size_words(seeds: int, draws: int) -> str:
    return f"{counted(seeds, 'seed')} × {counted(draws, 'draw')}"


def _scale_sentence(study: Study, cells: Sequence[Cell]) -> list[str]:
    if study.scale == "smoke":
        return [SMOKE]
    if reductions := _reductions(study.unchanged, cells):
        opening = REDUCED if declaration(study).table else "This table is reduced from its full size."
        sentences = [f"{opening} It uses {listed(reductions)}."]
        if study.changes:
            sentences.append("That describes the unchanged rows; the others differ further, as labelled.")
        return sentences
    if any(cell.values and cell.published and not cell.whole for cell in cells):
        return ["A cell that lacks the published search, or used other data, is shown but not judged."]
    return []


def _reductions(study: Study, cells: Sequence[Cell]) -> list[str]:
    """What the table's scale changes from the published protocol, read off the declarations."""
    ours, theirs = config_of(study), declaration(study).scales.get("paper")
    if theirs is None or ours is theirs:
        return []
    changes = []
    for kind in ("dataset", "model", "protocol"):
        changes += _part_changes(kind, getattr(ours, kind), getattr(theirs, kind))
    if any(card.matched or card.name.startswith(PHASE_1.name) for card in cards_of(study)):
        changes += _phase_1_changes(ours, theirs)
    for name, hyper in ours.space.items():
        if name not in theirs.space:
            continue
        words, published = _option_words(name, hyper.default), theirs.space[name]
        if hyper.draw is None and published.draw is not None:
            changes.append(f"{words} instead of a searched value")
        elif hyper.default != published.default and not ours.searched:
            changes.append(f"{words} instead of {published.default}")
    their_draws = sorted({theirs.draws_of(card.name) for card in cards_of(study)})
    our_draws = sorted({cell.draws for cell in cells if cell.values}) or [study.draws or ours.draws]
    if our_draws != their_draws:
        our_count, their_count = (" or ".join(map(str, draws)) for draws in (our_draws, their_draws))
        noun = "configuration" if our_count == "1" else "configurations"
        changes.append(f"{our_count} hyperparameter {noun} instead of {their_count}")
    return changes


def _option_words(name: str, value: object) -> str:
    if name in _OPTION_WORDS:
        return _OPTION_WORDS[name].format(value)
    words = name.replace("_", " ")
    return words if value is True else f"{words} {value}"


def _part_changes(kind: str, ours: Part, theirs: Part) -> list[str]:
    changes = [f"the {kind} {ours.name} instead of {theirs.name}"] if ours.name != theirs.name else []
    for name, value in ours.options.items():
        if name == "trimmed":  # it saves time, and changes no result
            continue
        if theirs.options.get(name) != value and (ours.name == theirs.name or isinstance(value, str)):
            instead = f" instead of {theirs.options[name]}" if name in theirs.options else ""
            changes.append(_option_words(name, value) + instead)
    return changes


def _phase_1_changes(ours: ScaleConfig, theirs: ScaleConfig) -> list[str]:
    def options(config: ScaleConfig) -> dict[str, Any]:
        protocol, _ = config.training(PHASE_1.name)
        return {"epochs": protocol.options.get("epochs"), **config.hparams.get(PHASE_1.name, {})}

    published = options(theirs)
    return [
        f"{_option_words(name, value)} instead of {published[name]} in phase 1"
        for name, value in options(ours).items()
        if published.get(name, value) != value
    ]
