"""Training a chapter's studies, and showing how to change them and run them again."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from dgrepro.analysis import markup
from dgrepro.analysis.markup import Output
from dgrepro.data.registry import DATASETS, input_shape
from dgrepro.errors import UsageError, check_flag, counted
from dgrepro.notebook.outputs import literal, show, show_output
from dgrepro.notebook.parameters import CHOICES, OPTIONS, choices, variables
from dgrepro.runs.changes import as_option, parse_hparams
from dgrepro.runs.choices import Studies, list_hparams, studies
from dgrepro.runs.cost import time_spent
from dgrepro.runs.plan import plan
from dgrepro.runs.run import check_options, run
from dgrepro.runs.run import dry_run as describe
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import Study, config_of

if TYPE_CHECKING:
    from torch import nn

CHANGED = (
    "**This is your own version of the experiment**, with {changes}. The changed rows say so in their "
    "labels, and the published figures do not judge them. The chapter's prose describes the unchanged one."
)


def setup(*experiments: str, **overrides: Any) -> Studies:
    """Apply the notebook's parameters to a chapter's experiments, and train the runs that have no record.

    This is :func:`studies` with the notebook's :func:`choices`, followed by :func:`train`.

    Args:
        experiments: Names from ``dgrepro list``.
        overrides: Values to use in place of the notebook's parameters, such as ``methods="erm,drm"``.

    Returns:
        A dictionary with a :class:`~dgrepro.Study` for each experiment.

    Raises:
        UsageError: Before any training, for an unknown name, a value out of range or missing data.
        SweepError: At the end, if any run crashed.

    Example:
        >>> from dgrepro import notebook
        >>> studies = notebook.setup("matchdg/slab", methods="erm", train=False)
        What you can change...
        >>> studies["matchdg/slab"].methods
        ('erm',)
    """
    options = {name: overrides.pop(name) for name in OPTIONS if name in overrides}
    chosen = studies(*experiments, **choices(**overrides))
    train(chosen, **options)
    return chosen


def train(*wanted: Study | Studies, store: Store | None = None, **overrides: Any) -> None:
    """Show what can be changed in these studies, and :func:`sweep` them with the notebook's parameters.

    Use it in place of :func:`setup` where a chapter makes its studies itself.

    Args:
        wanted: Studies, and what :func:`studies` returns.
        store: Where records are looked up and added; by default the user's.
        overrides: Values to use in place of the notebook's ``train``, ``dry_run``, ``fresh``, ``max_hours``,
            ``workers``, ``device``, ``precision`` and ``scheduler``.

    Raises:
        UsageError: Before any training, for a wrong value or missing data.
        SweepError: At the end, if any run crashed.
    """
    shown = _flatten(wanted)
    if changes := "; ".join(dict.fromkeys(study.changes for study in shown if study.changes)):
        show_output(markup.sentence(CHANGED.format(changes=literal(changes)), "finding"))
    _show_hparams(shown)
    sweep(*wanted, store=store, **variables(OPTIONS) | overrides)


def sweep(
    *wanted: Study | Studies,
    train: bool = True,
    dry_run: bool = False,
    fresh: bool = False,
    max_hours: float | None = None,
    workers: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    scheduler: Any = None,
    store: Store | None = None,
) -> None:
    """Check every option, then train the runs that have no record, or say that there are none.

    Args:
        wanted: Studies, and what :func:`studies` returns.
        train: If ``False``, only check the options.
        dry_run: Describe the missing runs, their data and their time, and train nothing.
        fresh: Train every run again.
        max_hours: Start no run after this long.
        workers: How many runs to train at a time; by default one a core, or what a GPU's memory allows.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        precision: ``auto``, ``float32`` or ``bfloat16``.
        scheduler: The address of a Dask scheduler, or a Dask client.
        store: Where records are looked up and added; by default the user's.

    Raises:
        UsageError: Before any training, for a wrong value or missing data.
        SweepError: At the end, if any run crashed.
    """
    check_flag(train, "train")
    check_flag(dry_run, "dry_run")
    check_options(fresh, max_hours, workers, device, precision)
    if not (train or dry_run):
        if fresh:
            raise UsageError(
                "fresh=True trains every run again, and train=False forbids it. Drop one of them."
            )
        return
    for each in wanted:
        if isinstance(each, Studies) and each.left_out:
            print(each.left_out, file=sys.stderr)
    to_train = _flatten(wanted, only_to_train=True)
    options: dict[str, Any] = {"fresh": fresh, "workers": workers, "device": device, "precision": precision}
    if dry_run:
        print(describe(*to_train, store=store, **options))
        return
    trained = run(*to_train, max_hours=max_hours, scheduler=scheduler, store=store, **options)
    if wanted and not trained:
        print(_nothing_trained(to_train, store_or_default(store)))


def data_options(study: Study) -> dict[str, Any]:
    """Give the options with which a study builds its data, so that a chapter can draw the same data.

    Args:
        study: Its scale and its ``data.`` hyperparameters count.

    Returns:
        Keywords for :func:`~dgrepro.data.load_domains`. An option that is left out has its published value.

    Example:
        >>> from dgrepro import Study, notebook
        >>> notebook.data_options(Study("drm/colored-mnist", hparams={"data.label_noise": 0.1}))
        {'label_noise': 0.1, 'size': 14}
    """
    dataset = config_of(study).dataset
    return {name: value for name, value in dataset.options.items() if name in DATASETS[dataset.name].options}


def network(study: Study) -> "nn.Sequential":
    """Build the network that a study's methods start from, untrained, so that you can see its layers.

    Args:
        study: Its scale, its ``model.`` hyperparameters and its ``backbone`` count.

    Returns:
        A torch module made of a ``featurizer`` and a ``head``.

    Raises:
        UsageError: If its pretrained weights have not been fetched.

    Example:
        >>> from dgrepro import Study, notebook
        >>> notebook.network(Study("drm/colored-mnist", hparams={"model.width": 32})).head
        Linear(in_features=64, out_features=2, bias=True)
    """
    from dgrepro.models import registry

    config = config_of(study)
    parts = registry.network(config.model)
    channels, classes = input_shape(config.dataset)[0], DATASETS[config.dataset.name].classes
    return registry.classifier(parts.featurizer(channels), parts.head(parts.features, classes))


def rerun(chapter: str, *wanted: Study | Studies, store: Store | None = None, **parameters: Any) -> None:
    """Show the command that trains a chapter again with the notebook's choices, and what its records cost.

    Args:
        chapter: The notebook's file name, without ``.ipynb``.
        wanted: The studies that it trains.
        store: Where records are looked up; by default the user's.
        parameters: More parameters to put in the command.

    Example:
        >>> from dgrepro import notebook
        >>> notebook.rerun("slab", seeds=3)
        papermill notebooks/slab.ipynb out.ipynb --log-output -p seeds 3 -p fresh True
    """
    chosen, to_train = variables(("dataset", *CHOICES)), _flatten(wanted, only_to_train=True)
    if wanted and not to_train:  # the default would train nothing, so the command names the data sets
        to_train = _flatten(wanted)
        chosen["datasets"] = list(dict.fromkeys(spec.dataset.name for spec in plan(*to_train)))
    if chosen.get("hparams") is not None:
        chosen["hparams"] = as_option(parse_hparams(chosen["hparams"])) or None
    has_module = not isinstance(chosen.get("backbone"), str | None)
    if has_module:
        del chosen["backbone"]
    words = ["papermill", f"notebooks/{chapter}.ipynb", "out.ipynb", "--log-output"]
    for name, value in (chosen | parameters | {"fresh": True}).items():
        if value is not None:
            words += _papermill_flag(name, value)
    command = shlex.join(words)
    cost = _cost(to_train, store_or_default(store)) if wanted else ""
    if has_module:
        cost += " A command cannot pass your module, so first save this notebook under that name."
    html = f'<div class="highlight"><pre>{escape(command)}</pre></div><p>{escape(cost)}</p>'
    show_output(Output(f"{command}\n{cost}", html))


def _show_hparams(shown: Sequence[Study]) -> None:
    configs = [config_of(study) for study in shown]
    pairs = dict.fromkeys(f"{config.dataset.name} with {config.model.name}" for config in configs)
    show(
        list_hparams(*shown)[["value", "meaning", "allowed"]],
        "What you can change",
        "Put any of these names in the parameter hparams, and run the notebook again.",
        f"The data and networks: {'; '.join(pairs)}. notebook.network(study) shows a network's layers.",
        folded=True,
    )


def _flatten(wanted: Iterable[Study | Studies], *, only_to_train: bool = False) -> list[Study]:
    flat: list[Study] = []
    for each in wanted:
        if isinstance(each, Studies):
            flat.extend(each.to_train if only_to_train else each.values())
        else:
            flat.append(each)
    return flat


def _nothing_trained(to_train: Sequence[Study], store: Store) -> str:
    planned = plan(*to_train)
    if not planned or store.missing(planned):
        return "Nothing was trained."
    return (
        f"Nothing to train: there is a record of each of the {counted(len(planned), 'run')}. "
        "Set fresh to True to train them again, or change hparams or backbone."
    )


def _papermill_flag(name: str, value: object) -> list[str]:
    """``-p`` would read a domain called ``02`` or ``None`` as something else, and ``-r`` leaves it text."""
    if not isinstance(value, list | tuple | range):
        text = str(value)
    elif name == "seeds":  # without its brackets, a list of one seed would be a count
        text = f"[{','.join(map(str, value))}]"
    else:
        text = ",".join(map(str, value))
    looks_typed = re.fullmatch(r"[\s\d+\-._e]+|[+-]?(true|false|none|nan|inf(inity)?)", text, re.IGNORECASE)
    return ["-r" if looks_typed and not isinstance(value, int | float) else "-p", name, text]


def _cost(to_train: Sequence[Study], store: Store) -> str:
    planned = plan(*to_train)
    records = [record for record in map(store.find, planned) if record]
    count = f"It plans {len(planned):,} runs, of which {len(records):,} have a record."
    if not records:
        return f"{count} The parameter dry_run estimates their time."
    return f"{count} In all, those took {time_spent(records)}."
