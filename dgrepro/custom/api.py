"""Comparing methods on a user's own data, fitting a model to it, and opening a saved model."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgrepro import plugins
from dgrepro.analysis.stats import FEWEST_SEEDS
from dgrepro.custom import baselines, suspects
from dgrepro.custom.baselines import BASELINES
from dgrepro.custom.comparison import Comparison
from dgrepro.custom.config import train_config
from dgrepro.custom.experiment import ERM, PROTOCOL, RWG, UserExperiment
from dgrepro.custom.readers import NO_DOMAINS, Collection, collection_of, likeness, name_of, some
from dgrepro.custom.results import Results
from dgrepro.custom.split import Splitter
from dgrepro.errors import UsageError, check_count, check_flag, check_name
from dgrepro.experiments.methods import METHODS, PERFMATCH, method_names
from dgrepro.runs.plan import plan
from dgrepro.runs.run import check_options, train
from dgrepro.runs.run import dry_run as describe
from dgrepro.runs.store import Store, store_or_default
from dgrepro.runs.study import MOST_DRAWS, MOST_SEEDS, Study, config_of, names_of
from dgrepro.spec import RunSpec
from dgrepro.training.linear import DRM_LINEAR

if TYPE_CHECKING:
    from dgrepro.custom.model import Model

DEFAULT_METHODS = "drm", "matchdg"


def compare(
    data: Any,
    methods: str | Sequence[str] | None = None,
    *,
    held_out: str | Sequence[str] | None = None,
    seeds: int | None = None,
    draws: int | None = None,
    metric: str | None = None,
    hparams: str | Mapping[str, Any] | None = None,
    backbone: Any = None,
    image_size: int | None = None,
    frozen: bool | None = None,
    augment: Callable[[Any], Any] | None = None,
    steps: int | None = None,
    lr: float | None = None,
    dry_run: bool = False,
    fresh: bool = False,
    workers: int | None = None,
    device: str = "auto",
    scheduler: Any = None,
    store: Store | None = None,
) -> Comparison:
    """Find out which method does best on a domain of your data that it was not trained on.

    Each domain is held out in turn. Every method is trained on the others, of which a fifth validates, and is
    then scored on the held-out one. Runs that have a record are not trained again. Progress and warnings go
    to standard error.

    Args:
        data: A :class:`Data`, or a source that it can read as it is, such as a DataFrame with the columns
            ``label`` and ``domain``.
        methods: Names, as a list or separated by commas; by default DRM, MatchDG, ``drm-linear``, those
            that you have registered, and group balancing if the data names a shortcut. ERM and the other
            baselines that suit the data are always among them. With ``drm-linear`` comes a ranking of the
            columns that may be a shortcut.
        held_out: The domains to hold out, one at a time; by default all.
        seeds: How many seeds; by default 3.
        draws: How many hyperparameter configurations to try for each seed; by default 1, the defaults.
        metric: What selects and judges the models: ``accuracy``, ``balanced-accuracy``, ``auroc`` or
            ``worst-group``. By default it is the worst class × shortcut group if the data names a shortcut,
            balanced accuracy if the training domains' classes are unequal, and otherwise accuracy. With any
            but accuracy, training draws the classes equally often. PI, XRM and group balancing select by
            their own rules, whatever the metric.
        hparams: Values in place of the default or the drawn ones, as in ``{"weight_decay": 0.1}``.
        backbone: For images ``resnet18`` (the default), ``resnet50``, ``small-cnn`` or any of timm's
            pretrained networks. Or for any inputs, a ``torch.nn.Module`` from a batch to its features, which
            is copied and never changed.
        image_size: The side that images are resized to; by default 224, 64 for ``small-cnn``, and its own for
            any other of timm's.
        frozen: Whether the backbone only supplies features to an MLP. By default ``resnet18`` and
            ``resnet50`` do on a CPU, and timm's others anywhere.
        augment: A function from one example's tensor to another of its shape, such as a transform.
        steps: The number of updates in a run; by default 800, or 400 on a small table.
        lr: The default learning rate, about which the others are drawn.
        dry_run: Print the missing runs and their time, and train none.
        fresh: Train recorded runs again.
        workers: Runs at a time; by default one a core, or up to four a GPU.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or the untried ``mps``.
        scheduler: The address of a Dask scheduler, or a Dask client.
        store: Where records are looked up and added; by default yours.

    Returns:
        A :class:`~dgrepro.custom.comparison.Comparison`. Print it for the verdict and the scores.

    Raises:
        UsageError: Before any training, for a wrong value or faulty data.
        SweepError: At the end, if any run crashed.

    Example:
        >>> import numpy as np, pandas as pd
        >>> dose = np.linspace(-1, 1, 60)
        >>> table = pd.DataFrame({"dose": dose, "label": dose > 0, "domain": [*"abc"] * 20})
        >>> result = compare(table, "erm", held_out="c", seeds=1, steps=20)
        >>> result.score("logistic").mean > 90
        True
    """
    check_options(fresh, None, workers, device, "auto")
    check_flag(dry_run, "dry_run")
    check_count(seeds, "seeds", MOST_SEEDS)
    check_count(draws, "draws", MOST_DRAWS)
    names, store, data = _method_names(methods), store_or_default(store), collection_of(data)
    domains = _held_out_domains(held_out, data)
    config = train_config(
        data,
        backbone=backbone,
        image_size=image_size,
        frozen=frozen,
        augment=augment,
        steps=steps,
        lr=lr,
        device=device,
    )
    networks = [name for name in (ERM, *(names or _default_methods(data))) if name not in BASELINES]
    experiment = UserExperiment(
        data=data,
        splitter=Splitter(data),
        held_out=domains,
        config=config,
        requested_metric=metric,
        methods=tuple(dict.fromkeys(networks)),
        hparams=hparams,
        seeds=range(seeds or FEWEST_SEEDS),
        draws=draws or 1,
        device=device,
        seeks_shortcut=not names or DRM_LINEAR in names,
    )
    _check_baselines(names, experiment)
    studies = {domain: experiment.study(domain) for domain in domains}
    fits = baselines.specs_of(experiment, domains)
    _introduce(experiment, *experiment.warnings(domains))
    if dry_run:
        _print_dry_run(experiment, studies, fits, fresh=fresh, workers=workers, store=store)
    else:
        sys.stderr.writelines(f"{line}\n" for line in _methods_left_out(studies))
        train(
            plan(*studies.values()),
            store,
            fresh=fresh,
            workers=workers,
            device=device,
            scheduler=scheduler,
            prepare=experiment.prepare,
        )
        baselines.fit_missing(experiment, fits, store, fresh)
        suspects.search_if_missing(experiment, store, fresh)
    return Comparison(Results(experiment, studies, store))


def fit(
    data: Any,
    method: str = ERM,
    *,
    seed: int = 0,
    draws: int | None = None,
    metric: str | None = None,
    hparams: str | Mapping[str, Any] | None = None,
    backbone: Any = None,
    image_size: int | None = None,
    frozen: bool | None = None,
    augment: Callable[[Any], Any] | None = None,
    steps: int | None = None,
    lr: float | None = None,
    fresh: bool = False,
    workers: int | None = None,
    device: str = "auto",
    scheduler: Any = None,
    store: Store | None = None,
) -> "Model":
    """Train a classifier on all of your data, to predict with or to save.

    A fifth of the examples is set aside for validation, which selects the checkpoint and the hyperparameters.
    The validation score and any warnings go to standard error. Any other method than ERM or logistic
    regression has one of those fitted beside it, to say what it costs on ordinary validation data.

    Args:
        data: A :class:`Data`, or a source that it can read as it is, such as a DataFrame with a column
            ``label``. It needs domains only if the method compares them. Examples that a folder or a
            column marks as ``test`` are left out.
        method: One name: ``erm``, ``logistic``, ``drm`` or any other that :func:`compare` takes, except
            ``boosting`` and those that predict with more than a featurizer and a head.
        seed: Decides the split, the initial weights and the batches.
        draws: How many hyperparameter configurations to try; by default 1, the defaults.
        metric: What selects the model: ``accuracy``, ``balanced-accuracy``, ``auroc`` or ``worst-group``. By
            default it is the worst class × shortcut group if the data names a shortcut, balanced accuracy if
            the classes are unequal, and otherwise accuracy.
        hparams: Values in place of the default or the drawn ones, as in ``{"weight_decay": 0.1}``.
        backbone: For images ``resnet18`` (the default), ``resnet50``, ``small-cnn`` or any of timm's
            pretrained networks. Or for any inputs, a ``torch.nn.Module`` from a batch to its features, which
            is copied and never changed.
        image_size: The side that images are resized to; by default 224, 64 for ``small-cnn``, and its own for
            any other of timm's.
        frozen: Whether the backbone only supplies features to an MLP. By default ``resnet18`` and
            ``resnet50`` do on a CPU, and timm's others anywhere.
        augment: A function from one example's tensor to another of its shape, such as a transform.
        steps: The number of updates in a run; by default 800, or 400 on a small table.
        lr: The default learning rate, about which the others are drawn.
        fresh: Train again, even if the same run has a record.
        workers: Runs at a time; by default one a core, or up to four a GPU.
        device: ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or the untried ``mps``.
        scheduler: The address of a Dask scheduler, or a Dask client.
        store: Where records are looked up and added; by default yours.

    Returns:
        A :class:`~dgrepro.custom.model.Model` on the CPU. It is an ordinary ``torch.nn.Module``, with
        ``predict`` and ``save``.

    Raises:
        UsageError: For a wrong value, faulty data, a method that cannot be applied to it, or a run that
            diverged at once.
        SweepError: If a run crashed.

    Example:
        >>> import numpy as np, pandas as pd
        >>> table = pd.DataFrame({"dose": np.linspace(0, 1, 40), "label": ["low"] * 20 + ["high"] * 20})
        >>> model = fit(table, "logistic")
        >>> model.predict(pd.DataFrame({"dose": [0.1, 0.9]})).idxmax(axis=1).tolist()
        ['low', 'high']
    """
    from dgrepro.custom.fitting import fit_model  # with torch, which a finished comparison does without

    check_options(fresh, None, workers, device, "auto")
    if type(seed) is not int or seed < 0:
        raise UsageError(f"seed must be a whole number from 0 up, not {seed!r}.")
    check_count(draws, "draws", MOST_DRAWS)
    if len(names_of(method, "method") or ()) != 1:
        raise UsageError(f"A model has one method, not {method!r}.")
    (name,), store = _method_names(method), store_or_default(store)
    data = collection_of(data, without_test=True)
    config = train_config(
        data,
        backbone=backbone,
        image_size=image_size,
        frozen=frozen,
        augment=augment,
        steps=steps,
        lr=lr,
        device=device,
    )
    experiment = UserExperiment(
        data=data,
        splitter=Splitter(data),
        held_out=[None],
        config=config,
        requested_metric=metric,
        methods=() if name in BASELINES else (name,),
        hparams=hparams,
        seeds=(seed,),
        draws=draws or 1,
        device=device,
        seeks_shortcut=name == DRM_LINEAR,
    )
    _check_baselines([name], experiment)
    _introduce(experiment)
    return fit_model(experiment, name, store, fresh=fresh, workers=workers, scheduler=scheduler)


def load(folder: str | os.PathLike[str], backbone: Any = None) -> "Model":
    """Open a saved model, of this release or any earlier one. No pickle is read, and nothing is downloaded.

    Args:
        folder: What ``Model.save`` or ``dgrepro fit --out`` wrote.
        backbone: If the model was fitted with your own backbone, a module with the same layers, since code is
            not saved. It is copied, and the copy takes the saved weights.

    Returns:
        A :class:`~dgrepro.custom.model.Model` on the CPU, in evaluation mode.

    Raises:
        UsageError: If the files are missing, damaged or of a later format, or for the wrong ``backbone``.

    Example:
        >>> import numpy as np, pandas as pd
        >>> table = pd.DataFrame({"dose": np.linspace(0, 1, 40), "label": ["low"] * 20 + ["high"] * 20})
        >>> fit(table, "logistic").save("my-model")
        >>> load("my-model").classes
        ('high', 'low')
    """
    from dgrepro.custom.model import load_model

    return load_model(Path(folder).expanduser(), backbone)


def _method_names(methods: Any) -> tuple[str, ...]:
    known, names = [*BASELINES, *method_names(PROTOCOL), PERFMATCH.name], []
    for name in names_of(methods, "methods") or ():
        if name in METHODS["robustdg"] and name not in known:
            raise UsageError(
                f"{name} runs only under the MatchDG report's protocol, and your data under DomainBed's."
            )
        names.append(check_name(name.lower(), known, "method"))
    return tuple(dict.fromkeys(names))


def _default_methods(data: Collection) -> list[str]:
    told_the_shortcut = [] if data.shortcut is None else [RWG]
    return [*DEFAULT_METHODS, *told_the_shortcut, *plugins.METHODS]


def _check_baselines(names: Sequence[str], experiment: UserExperiment) -> None:
    for name in names:
        if name in BASELINES and not BASELINES[name].applies(experiment):
            raise UsageError(f"{BASELINES[name].label} needs {BASELINES[name].needs}.")


def _held_out_domains(wanted: Any, data: Collection) -> list[str]:
    domains = data.domains
    if domains == (NO_DOMAINS,):
        raise UsageError(
            "The data has no domains, so none can be held out. Name a table's column with --domain, or lay "
            "images out as FOLDER/domain/class/image. fit needs none."
        )
    if len(domains) < 2:
        raise UsageError(f"There is one domain, {domains[0]!r}, so none can be held out. fit can use it.")
    if wanted is None:
        return list(domains)
    by_likeness = {likeness(name): name for name in domains}  # papermill makes a number of 02
    is_one_name = likeness(name_of(wanted)) in by_likeness  # a domain's own name may hold a comma
    typed = [wanted] if is_one_name else names_of(wanted, "held_out") or ()
    named = set()
    for name in map(name_of, typed):
        named.add(check_name(by_likeness.get(likeness(name), name), domains, "held-out domain"))
    return [name for name in domains if name in named]


def _introduce(experiment: UserExperiment, *warnings: str) -> None:
    """Python and the command line both pass through here, so they give the same warnings."""
    data = experiment.data
    print(data.summary, *data.warnings, *warnings, experiment.metric, sep="\n", file=sys.stderr, flush=True)


def _methods_left_out(studies: Mapping[str, Study]) -> list[str]:
    """Said before training as well as in the result, since training may take long."""
    held_out: dict[tuple[str, str], list[str]] = {}
    for domain, study in studies.items():
        for method, reason in config_of(study).unavailable.items():
            held_out.setdefault((method, reason), []).append(domain)
    return [
        f"Leaving out {method} with {some(domains)} held out: {reason}."
        for (method, reason), domains in held_out.items()
    ]


def _print_dry_run(
    experiment: UserExperiment,
    studies: Mapping[str, Study],
    fits: Sequence[RunSpec],
    *,
    fresh: bool,
    workers: int | None,
    store: Store,
) -> None:
    config = experiment.config
    runs = describe(*studies.values(), fresh=fresh, workers=workers, device=experiment.device, store=store)
    print(*dict.fromkeys(runs.splitlines()), sep="\n")  # each held-out domain may give the same reason
    if missing := sum(fresh or not store.find(spec) for spec in fits):
        print(f"Beside them, {missing} of the baselines' {len(fits)} fits are to be made.")
    if config.timm and (hint := experiment.missing_weights()):
        print(hint)
    if config.timm or config.weights or config.frozen:
        examples = len(experiment.data.y)
        print(f"That leaves out the backbone's pass over all {examples:,} examples, which is made once.")
