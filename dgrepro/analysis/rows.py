"""A study's cells, worked out from records: model selection, and what a reader must know of each result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from dgrepro import plugins
from dgrepro.analysis.cells import Cell, all_notes, average
from dgrepro.analysis.stats import UNCHANGED
from dgrepro.experiments import TableColumn
from dgrepro.experiments.methods import METHODS, first_stage_of
from dgrepro.experiments.search import MethodCard
from dgrepro.published import AVERAGE, LABELS, Figure, of_table, printed
from dgrepro.record import Record
from dgrepro.runs.plan import Trial, draws_of, most_draws, seeds_of, trials, why_not
from dgrepro.runs.store import Store
from dgrepro.runs.study import (
    Study,
    cards_of,
    columns_of,
    config_of,
    declaration,
    has_own_module,
    own_rule,
    rule_of,
)
from dgrepro.selection import (
    VALIDATION_RULES,
    Choice,
    choose_checkpoint,
    choose_run,
    first_stage_winner,
    held_out_accuracy,
    running_accuracy,
    validation_series,
)
from dgrepro.spec import RunSpec

TEST_BATCH_NOTE = (
    "batch norm uses the statistics of the test batch, as in the authors' code, and so looks at test inputs"
)
EARLY_PENALTY_NOTE = (
    "the penalty jumps to full weight before the first trained checkpoint, so model selection cannot fall "
    "back on a model from before the jump"
)
NO_RECORDS = "there are no records yet"
_EARLY_NOTE = "in at least one seed, the selected checkpoint comes before its penalty reaches full weight"
_RETRAINED_NOTE = (
    "this row was scored in a second training of its base method's run, which rounded differently, so its "
    "gap to that method includes the difference between the two trainings"
)


def cells_of(study: Study, store: Store) -> list[Cell]:
    """Every cell of a study's table, row by row. A changed row follows its unchanged twin."""
    cells, unchanged = [], study.unchanged
    for card, unchanged_card in zip(cards_of(study), cards_of(unchanged), strict=True):
        if card.set_by_user:
            twins = _row(unchanged, unchanged_card, store)
            cells += [replace(twin, method=twin.method + UNCHANGED) for twin in twins]
        cells += _row(study, card, store)
    if study.methods is None and study.selection is None:
        cells += _quoted_rows(study, list(dict.fromkeys(c.setting for c in cells)))
    if copies := _mixed_copies(cells, config_of(study).dataset != config_of(unchanged).dataset):
        mixed = f"the records come from different copies of the data or weights ({', '.join(copies)})"
        cells = [replace(c, whole=False, notes=(*c.notes, mixed)) if c.values else c for c in cells]
    return cells


def cell(study: Study, card: MethodCard, column: TableColumn, store: Store) -> Cell:
    """One method in one column: each seed's selected run and checkpoint, and its score there."""
    rule, reason = rule_of(study, card), why_not(study, card)
    size, searches = (0, {}) if reason else _finished_searches(study, card, column, store)
    chosen, values, damage = {}, {}, []
    for seed, search in searches.items():
        try:
            choice = _choose(search, rule, store)
            if choice.usable:
                values[seed] = _value(choice, card, column)
                chosen[seed] = choice
        except KeyError as missing:
            rerun = _retraining(study, card, seed)
            damage.append(f"a record of seed {seed} has no valid {missing}; to replace it: {rerun}")

    specs = [s for search in searches.values() for t in search for s in (*t.first_stage, t.run, *t.pairs)]
    records = tuple({spec.id: _find(store, spec) for spec in specs}.values())
    notes = _notes_on_runs(study, card, records) if searches else [_why_empty(study, card, reason)]
    if diverged := len(searches) - len(chosen) - len(damage):
        notes.append(f"{diverged} of {len(searches)} seeds diverged before any usable checkpoint")
    notes += damage + _notes_on_choices(study, card, column, list(chosen.values()), store)

    draws = min(size, draws_of(study, card))
    whole = (
        study.scale == "paper"
        and not card.set_by_user
        and size == most_draws(replace(study.unchanged, draws=None), card)
        and draws == config_of(study).draws_of(card.name)
        and len(chosen) == len(searches)
        and not _has_other_protocol(study, card)
        and not any("altered" in record.provenance for record in records)
    )
    return replace(
        _empty_cell(study, card.name, card.label, column.name),
        selection=rule,
        metric=column.metric,
        values=values,
        draws=draws,
        published=_published(study, card, column.name),
        whole=whole,
        notes=tuple(notes),
        chosen=chosen,
        records=records,
        changed=card.set_by_user,
    )


def _empty_cell(study: Study, method: str, label: str, setting: str) -> Cell:
    return Cell(
        experiment=study.experiment,
        scale=str(study.scale),
        dataset=config_of(study).dataset.name,
        method=method,
        label=label,
        setting=setting,
    )


def _row(study: Study, card: MethodCard, store: Store) -> list[Cell]:
    # A probe is read at the checkpoint that the method's own rule selects, and no other.
    columns = [c for c in columns_of(study) if not c.probe or rule_of(study, card) == own_rule(card)]
    row, experiment = [cell(study, card, column, store) for column in columns], declaration(study)
    if not experiment.average or len(columns) < len(experiment.columns):
        return row
    mean = average(row)
    if mean.values:
        carried = [note for note in (_EARLY_NOTE, _RETRAINED_NOTE, TEST_BATCH_NOTE) if note in all_notes(row)]
        notes = (*_notes_on_runs(study, card, mean.records), *carried)
    else:
        notes = min(row, key=lambda each: len(each.values)).notes
    return [*row, replace(mean, published=_published(study, card, AVERAGE), notes=notes)]


def _quoted_rows(study: Study, settings: Sequence[str]) -> list[Cell]:
    """The rows that the source prints and the table does not run."""
    experiment, config = declaration(study), config_of(study)
    table = experiment.paper, experiment.table, config.dataset.name
    cards, run = METHODS[config.protocol.name], (*experiment.methods, *plugins.METHODS)
    cells = []
    for method in dict.fromkeys(f.method for f in of_table(*table) if f.quoted_from and f.method not in run):
        label = cards[method].label if method in cards else LABELS[method]
        for setting in settings:
            empty = _empty_cell(study, method, label, setting)
            cells.append(replace(empty, published=printed(*table, method, setting), quoted=True))
    return cells


def _finished_searches(
    study: Study, card: MethodCard, column: TableColumn, store: Store
) -> tuple[int, dict[int, list[Trial]]]:
    """The size of the largest search that some seed has finished, and that search in every such seed."""
    config, seeds = config_of(study).at(column), seeds_of(study, card)
    stages = {card.trains_as or card.name: draws_of(study, card)}
    if first := first_stage_of(card):
        stages[first.name] = draws_of(study, first)
    # Working out ids is what a table costs, so a search is tried only if there are enough records for it.
    counts = {
        (seed, name): store.count(config.dataset, *config.training(name), name, column.held_out, seed)
        for seed in seeds
        for name in stages
    }
    for size in range(min(max(counts.values()), max(stages.values())), 0, -1):
        searches = {}
        for seed in seeds:
            if all(counts[seed, name] >= min(size, draws) for name, draws in stages.items()):
                search = list(trials(study, card, column, seed, size))
                if all(store.find(spec) for t in search for spec in (t.run, *t.pairs, *t.first_stage)):
                    searches[seed] = search
        if searches:
            return size, searches
    return 0, {}


def _find(store: Store, spec: RunSpec) -> Record:
    record = store.find(spec)
    assert record is not None
    return record


def _choose(search: Sequence[Trial], rule: str, store: Store) -> Choice:
    """Raises ``KeyError`` with the name of a series that the rule needs, if a record lacks it."""
    choices = []
    for trial in search:
        record = _find(store, trial.run)
        if rule in VALIDATION_RULES and not validation_series(record.scores, rule):
            raise KeyError(f"{rule}/accuracy")
        choices.append(choose_checkpoint(record, rule, [_find(store, pair) for pair in trial.pairs]))
    return choose_run(choices)


def _value(choice: Choice, card: MethodCard, column: TableColumn) -> float:
    """Raises ``KeyError`` with the name of the score, if the record lacks it or it is impossible."""
    probes = choice.record.probes
    if column.probe:
        value = probes[column.probe][column.entry or column.name]
    elif card.probe:
        value = fmean(probes[card.probe][name] for name in column.held_out)
    else:
        value = held_out_accuracy(choice.record)[choice.checkpoint]
    is_share = column.metric != "mean rank"
    if not isinstance(value, int | float) or value < 0 or (is_share and value > 1):
        raise KeyError(column.probe or card.probe or "test/accuracy")
    return 100 * value if is_share else value


def _published(study: Study, card: MethodCard, setting: str) -> tuple[Figure, ...]:
    """Nothing under another rule or in a changed row, where the papers' figures would not apply."""
    experiment, dataset = declaration(study), config_of(study).dataset.name
    if rule_of(study, card) != own_rule(card) or card.set_by_user:
        return ()
    figures = printed(experiment.paper, experiment.table, dataset, card.name, setting)
    if setting == AVERAGE and experiment.paper == "drm":
        # Only the summary tables give an average's spread, and some methods appear nowhere else.
        for table in ("2", "1"):
            for figure in printed("drm", table, dataset, card.name, setting):
                if not figures or figure.mean == figures[0].mean:
                    return (figure,)
    return figures


def _has_other_protocol(study: Study, card: MethodCard) -> bool:
    """Whether the published figure comes from the method's own paper, with another search and schedule."""
    return card.own_protocol and study.scale == "paper" and bool(declaration(study).table)


def _why_empty(study: Study, card: MethodCard, reason: str | None) -> str:
    if not reason:
        return f"{NO_RECORDS}; to fill it: {study.command}"
    if declaration(study).table and not card.set_by_user:
        full = replace(study.unchanged, scale="paper", methods=(card.name,))
        if not why_not(full, card):
            if all(why_not(study, row) for row in cards_of(study)):
                return f"{reason}; to fill it: {full.command}"
            return f"{reason}, so it runs only at paper scale"  # a table gives one command, at its own scale
    return reason


def _retraining(study: Study, card: MethodCard, seed: int) -> str:
    """The command that replaces one seed of a row."""
    if has_own_module(study):
        return "dgrepro.run(study, fresh=True)"
    if not card.set_by_user:  # other rows may have the only hyperparameter that the study sets
        study = replace(study.unchanged, methods=(card.name,))
    return f"{replace(study, seeds=(seed,)).command} --fresh"


def _anneal_steps(record: Record) -> list[int]:
    """The step at which a method's penalty goes to full weight, if it has one."""
    hparams = record.spec.method.options
    return [step for name, step in hparams.items() if name.endswith("penalty_anneal_iters")]


def _penalised_at_once(record: Record) -> bool:
    """A shorter schedule brings the jump forward, and may bring it ahead of every useful checkpoint."""
    return len(record.steps) > 1 and any(step < record.steps[1] for step in _anneal_steps(record))


def _notes_on_choices(
    study: Study, card: MethodCard, column: TableColumn, chosen: Sequence[Choice], store: Store
) -> list[str]:
    """Where a selected model is not quite what the row's name suggests."""
    notes = []
    if not column.probe and any(running_accuracy(choice) is not None for choice in chosen):
        notes.append(TEST_BATCH_NOTE)
    early = any(c.record.steps[c.checkpoint] <= step for c in chosen for step in _anneal_steps(c.record))
    if early and study.scale != "smoke":
        notes.append(_EARLY_NOTE)
    if card.trains_as and any(
        _find(store, replace(c.record.spec, probes=())).scores != c.record.scores for c in chosen
    ):
        notes.append(_RETRAINED_NOTE)
    return notes


def _notes_on_runs(study: Study, card: MethodCard, records: Sequence[Record]) -> list[str]:
    notes = [card.note] if card.note else []
    if diverged := sum(record.diverged for record in records):
        notes.append(f"{diverged} of {len(records)} runs diverged")
    if _has_other_protocol(study, card):
        notes.append("this row is not judged, since its figure used its own paper's search and schedule")
    if study.scale != "smoke" and records and all(map(_penalised_at_once, records)):
        notes.append(EARLY_PENALTY_NOTE)
    by_id = {record.spec.id: record for record in records}
    for first_stages, winner in {(r.spec.first_stage, r.winner) for r in records if r.winner}:
        if first_stage_winner([by_id[run] for run in first_stages]).spec.id != winner:
            notes.append(
                "in at least one seed the first stage was trained twice, and its search had another winner "
                "the other time, as can happen on a second processor; --fresh retrains both stages together"
            )
            break
    alterations = {record.provenance.get("altered") for record in records}
    return notes + [
        f"these runs did not use the official data ({text})" for text in sorted(filter(None, alterations))
    ]


def _mixed_copies(cells: Iterable[Cell], data_changed: bool) -> list[str]:
    """Fingerprints that differ, among runs that name the same data and the same pretrained weights."""
    fingerprints = defaultdict(set)
    for each in cells:
        version = data_changed and bool(each.changed)  # data that is built otherwise has its own fingerprint
        for record in each.records:
            inputs = record.spec.dataset.name, version, record.spec.model.options.get("weights")
            fingerprints[inputs].add(record.provenance["data"])
    return sorted(copy for copies in fingerprints.values() if len(copies) > 1 for copy in copies)
