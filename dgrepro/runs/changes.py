"""Another version of a table: what a study's ``hparams`` and ``backbone`` can set, and what they change.

A name such as ``data.label_noise``, ``model.width`` or ``steps`` changes the experiment's configuration. Any
other is a method's hyperparameter. A row's label names just the values that make its runs other runs.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from dgrepro import plugins
from dgrepro.data.registry import DATASETS, OWN, input_shape
from dgrepro.errors import UsageError, check_name
from dgrepro.experiments import ScaleConfig, TableColumn
from dgrepro.experiments.linear_methods import LINEAR_MODEL
from dgrepro.experiments.methods import first_stage_of, method_card
from dgrepro.experiments.parameters import (
    BACKBONE,
    CHECKPOINT_EVERY,
    FROM_SCRATCH,
    LENGTHS,
    NETWORK_OPTIONS,
    PHASE_1_EPOCHS,
    method_parameter,
    named_backbone,
    trainable,
)
from dgrepro.experiments.search import Hyper, MethodCard
from dgrepro.parameters import Parameter
from dgrepro.spec import Part, protocol_of, with_length

if TYPE_CHECKING:
    from dgrepro.models.backbones import Backbone

OWN_BACKBONE = "own-backbone"  # the name in specs of a user's network
_TRIMMED_SIDES = range(17, 33)  # the only images that the trimmed ResNet-18 can take


@dataclass(frozen=True)
class Settable:
    """One thing that ``hparams`` can set.

    Attributes:
        part: ``data``, ``network``, ``schedule`` or ``method``.
        value: Its present value.
        parameter: Its meaning and range.
    """

    part: str
    value: Any
    parameter: Parameter


def parse_hparams(value: object) -> dict[str, Any]:
    """Read a mapping, or text such as ``lr=3e-3,data.correlations=0.9,0.7,0.1``, without checking values."""
    if isinstance(value, Mapping):
        return {str(name): each for name, each in value.items()}
    malformed = UsageError(f"Give each hyperparameter as NAME=VALUE, as in lr=3e-3, not {value!r}.")
    if not isinstance(value, str):
        raise malformed
    hparams = {}
    for pair in re.split(r",(?=[^,=]*=)", value):  # any other comma is part of a value
        if not pair.strip(", "):
            continue
        name, _, text = (part.strip(", ") for part in pair.partition("="))
        if not (name and text):
            raise malformed
        if name in hparams:
            raise UsageError(f"{value!r} sets {name} twice. Each study takes one value of it.")
        hparams[name] = text
    return hparams


def as_option(hparams: Mapping[str, Any]) -> str:
    """Write hyperparameters as ``parse_hparams`` reads them."""
    return ",".join(f"{name}={as_text(value)}" for name, value in hparams.items())


def as_text(value: object) -> str:
    """Write one value as it would be typed after ``--set NAME=``."""
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def settables_of(
    config: ScaleConfig, columns: Sequence[TableColumn], cards: Sequence[MethodCard]
) -> dict[str, Settable]:
    """Return all that can be set for these rows, apart from what ``columns`` vary.

    A hyperparameter of several methods or first stages comes with one of their defaults.
    """
    settables = {
        name: settable
        for name, settable in _config_settables(config, columns).items()
        if any(_reaches(name, card, config) for card in cards)
    }
    for card in cards:
        for stage in stages_of(card, config).values():
            for name, hyper in stage.space(config.space).items():
                settables[name] = Settable("method", hyper.default, method_parameter(name, hyper.default))
    return settables


def _config_settables(config: ScaleConfig, columns: Sequence[TableColumn]) -> dict[str, Settable]:
    if config.dataset.name == OWN:  # compare and fit have arguments of their own for these
        return {}
    card, model, settables = DATASETS[config.dataset.name], config.model, {}
    varied = {option for column in columns for option in column.options}
    if varied & {"gap", "turn"}:  # each replaces some of the correlations
        varied.add("correlations")
    for option, parameter in card.options.items():
        if option not in varied:
            value = config.dataset.options.get(option, card.default(option))
            settables[f"data.{option}"] = Settable("data", value, trainable(option, parameter, model))
    if len(input_shape(config.dataset)) == 3:
        settables["backbone"] = Settable("network", model.name, BACKBONE)
    for option, (default, parameter) in NETWORK_OPTIONS.get(model.name, {}).items():
        settables[f"model.{option}"] = Settable("network", model.options.get(option, default), parameter)
    schedule, unit = config.protocol.options, protocol_of(config.protocol).unit
    settables[unit] = Settable("schedule", schedule[unit], LENGTHS[unit])
    settables["checkpoint_every"] = Settable(
        "schedule", schedule.get("checkpoint_every", 1), CHECKPOINT_EVERY
    )
    if unit == "epochs" and (phase_1 := config.protocol_by_method.get("phase-1")):
        settables["phase_1.epochs"] = Settable("schedule", phase_1.options["epochs"], PHASE_1_EPOCHS)
    return settables


def _reaches(name: str, card: MethodCard, config: ScaleConfig) -> bool:
    """Whether a change to the configuration affects a row. MatchDG's phase 1 has a schedule of its own."""
    if config.model_by_method.get(card.name) == LINEAR_MODEL:  # it has no network and no schedule
        return name.startswith("data.")
    has_own_schedule = [stage.name in config.protocol_by_method for stage in stages_of(card, config).values()]
    if name == "phase_1.epochs":
        return any(has_own_schedule)
    if name in ("epochs", "checkpoint_every"):
        return not all(has_own_schedule)
    return True


def stages_of(card: MethodCard, config: ScaleConfig) -> dict[str, MethodCard]:
    """Return the methods that a row trains, by role: its ``own``, and any ``first`` stage."""
    stages = {"own": method_card(config.protocol.name, card.trains_as or card.name)}
    if first := first_stage_of(card):
        stages["first"] = first
    return stages


@dataclass(frozen=True)
class Changes:
    """What a study's ``hparams`` and ``backbone`` come to.

    Attributes:
        config: The changed configuration.
        hparams: Every value that was given, checked. A copy of the study at another scale needs them all.
        of_config: The values that changed it, which leaves out any that it already had.
        of_methods: The values for methods.
        network: The user's module, if there is one.
        columns: The table's columns, each of which may give a method other values.
        draws: The study's number of hyperparameter configurations, if it chooses one.
    """

    config: ScaleConfig
    hparams: Mapping[str, Any]
    of_config: Mapping[str, Any]
    of_methods: Mapping[str, Any]
    network: "OwnNetwork | None"
    columns: Sequence[TableColumn]
    draws: int | None

    def row(self, card: MethodCard) -> MethodCard:
        """Return a row with the methods' values that it has, and a label that names all its changes."""
        if not (text := self.describe([card])):
            return card
        changes = dict(card.changes)
        for role, values in self._by_stage(card).items():
            changes[role] = {**changes.get(role, {}), **values}
        return replace(card, label=f"{card.label} ({text})", changes=changes, set_by_user=text)

    def describe(self, cards: Sequence[MethodCard]) -> str:
        """Write the changes that affect any of these rows, as they would be typed."""
        of_config = {
            name: value
            for name, value in self.of_config.items()
            if any(_reaches(name, card, self.config) for card in cards)
        }
        affecting = {name for card in cards for values in self._by_stage(card).values() for name in values}
        of_methods = {name: self.of_methods[name] for name in sorted(affecting)}
        has_network = self.network and any(_reaches("backbone", card, self.config) for card in cards)
        parts = as_option(of_config), "your backbone" if has_network else "", as_option(of_methods)
        return ",".join(filter(None, parts))

    def _by_stage(self, card: MethodCard) -> dict[str, dict[str, Any]]:
        """The values that are new to each stage. A name goes to the first only if the method lacks it."""
        by_role: dict[str, dict[str, Any]] = {}
        stages = stages_of(card, self.config)
        for name, value in self.of_methods.items():
            role = next((role for role in stages if name in stages[role].space(self.config.space)), None)
            if role and not self._has_already(stages[role], card.changes.get(role, {}), name, value):
                by_role.setdefault(role, {})[name] = value
        return by_role

    def _has_already(self, stage: MethodCard, declared: Mapping[str, Any], name: str, value: object) -> bool:
        """Whether a stage has this value in every column and in every draw of its search."""
        draws = self.draws or self.config.draws_of(stage.name)
        for config in map(self.config.at, self.columns):
            usual = {**config.space_of(stage), **config.hparams_of(stage), **declared}[name]
            if draws > 1 and isinstance(usual, Hyper) and usual.draw:
                return False
            changed = config.method(stage, 0, 0, **{**declared, name: value})
            if changed != config.method(stage, 0, 0, **declared):
                return False
        return True


def apply_changes(
    config: ScaleConfig,
    *,
    hparams: object,
    backbone: object,
    columns: Sequence[TableColumn],
    cards: Sequence[MethodCard],
    draws: int | None,
) -> Changes:
    """Check a user's ``hparams`` and ``backbone``, and work out what they change in these rows.

    Raises:
        UsageError: For an unknown name, a value out of range, or a backbone that cannot take the inputs.
    """
    values = {} if hparams is None else parse_hparams(hparams)
    if backbone is not None and "backbone" in values:
        raise UsageError("Both backbone and hparams give a backbone. Leave one out.")
    given_names = list(values)
    if isinstance(backbone, str):  # as a hyperparameter, a name can go on a command line
        values["backbone"], backbone = backbone, None
    if backbone is not None:
        config = _with_network(config, Part(OWN_BACKBONE))

    checked, of_config, of_methods = {}, {}, {}
    # The backbone decides which other names there are, and a new length moves the checkpoints.
    for name in sorted(values, key=lambda name: (name != "backbone", name == "checkpoint_every", name)):
        settables, value = settables_of(config, columns, cards), values[name]
        if name == "backbone" and name not in settables and config.dataset.name != OWN:
            raise UsageError(
                "A backbone's name needs images, and this scale trains on vectors. Give a module."
            )
        settable = settables[check_name(name, settables, "hyperparameter")]
        if settable.part != "method" and as_text(value) == as_text(settable.value):
            checked[name] = settable.value  # a smoke scale's own may lie outside the range
            continue
        checked[name] = value = settable.parameter.check(name, value)
        if settable.part == "method":
            of_methods[name] = value
        elif value != settable.value:
            of_config[name] = value
            config = _with_value(config, name, value)

    # A network is tried on the inputs as the data's options leave them.
    network = None if backbone is None else _own_network(backbone, config)
    if network:
        config = _with_own_network(config, network)
    elif config.model.name == OWN_BACKBONE and "backbone" in of_config:
        config = _with_own_network(config, _timm_network(of_config["backbone"], input_shape(config.dataset)))
    return Changes(
        config,
        hparams={name: checked[name] for name in given_names},
        of_config=of_config,
        of_methods=of_methods,
        network=network,
        columns=columns,
        draws=draws,
    )


def _with_network(config: ScaleConfig, model: Part) -> ScaleConfig:
    """Return the configuration with ``model`` in every stage of every method that trains a network."""
    linear = {method: own for method, own in config.model_by_method.items() if own == LINEAR_MODEL}
    return replace(config, model=model, model_by_method=linear)


def _with_own_network(config: ScaleConfig, network: "OwnNetwork") -> ScaleConfig:
    """Return the configuration with a user's network, and without what such a network cannot do."""
    from torch import nn

    usual_probes = config.probes
    no_arm = {"arm": "it adds a channel to each image, which only the report's own networks can take"}
    config = replace(_with_network(config, network.part), unavailable={**config.unavailable, **no_arm})
    if any(isinstance(layer, nn.Conv2d) for layer in network.copy.module.modules()):
        return config

    def without_grad_cam(method: str, held_out: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(probe for probe in usual_probes(method, held_out) if probe != "attention")

    return replace(config, probes=without_grad_cam)


def _with_value(config: ScaleConfig, name: str, value: Any) -> ScaleConfig:
    prefix, _, option = name.rpartition(".")
    if name == "backbone":
        return _with_network(config, named_backbone(value, config) or Part(OWN_BACKBONE))
    if prefix == "data":
        model = config.model
        if option == "size" and value not in _TRIMMED_SIDES:
            model = replace(model, options={k: v for k, v in model.options.items() if k != "trimmed"})
        return replace(config, dataset=config.dataset.with_options(**{option: value}), model=model)
    if prefix == "model":
        stages = dict(config.model_by_method)
        for method, model in stages.items():
            fits = option != "weights" or model.name == config.model.name  # weights suit one architecture
            if fits and model != LINEAR_MODEL:
                stages[method] = model.with_options(**{option: value})
        return replace(config, model=config.model.with_options(**{option: value}), model_by_method=stages)
    if prefix == "phase_1":
        schedules = {method: with_length(part, value) for method, part in config.protocol_by_method.items()}
        return replace(config, protocol_by_method=schedules)
    if name == "checkpoint_every":
        length = config.protocol.options[protocol_of(config.protocol).unit]
        return replace(config, protocol=with_length(config.protocol, length, checkpoint_every=value))
    return config.with_length(value)


@dataclass(frozen=True, eq=False)
class OwnNetwork:
    """A user's network, which runs can use for as long as this object lives.

    Attributes:
        module: What the user gave.
        shape: Of the inputs that it was checked on.
        part: Its name in specs, which holds a hash of its code and weights.
        copy: The private copy that runs start from.
    """

    module: object
    shape: tuple[int, ...]
    part: Part
    copy: "Backbone"


# plugins.keep remembers only the latest of equal copies, and weakly, so equal networks must share one.
_COPIES: WeakValueDictionary[str, "Backbone"] = WeakValueDictionary()


def _own_network(module: object, config: ScaleConfig) -> OwnNetwork:
    """Check and copy a user's module for this configuration's inputs, unless that has been done.

    Raises:
        UsageError: If it is no module, or cannot take the inputs.
    """
    shape = input_shape(config.dataset)
    if isinstance(module, OwnNetwork):
        if module.shape == shape:
            return module
        module = module.module
    from dgrepro.models.backbones import own_backbone

    try:
        return _kept(module, shape, own_backbone(module, shape))
    except UsageError as error:
        if "trunk" not in config.dataset.options:
            raise
        raise UsageError(
            f"{error}. This scale trains on a frozen ResNet's features, and scale='paper' on images."
        ) from error


@cache  # this also keeps the copy alive
def _timm_network(name: str, shape: tuple[int, ...]) -> OwnNetwork:
    from dgrepro.models import backbones

    if not (full_name := backbones.full_name(name)):
        ours = get_close_matches(name.lower(), FROM_SCRATCH, n=1, cutoff=0.7)
        nearest = ours[0] if ours else backbones.nearest_name(name)
        hint = f" Did you mean {nearest!r}?" if nearest else ""
        raise UsageError(f"Unknown backbone {name!r}.{hint} It must be {BACKBONE.allowed}.")
    if shape[0] != 3:
        raise UsageError(f"The backbone {name} takes three channels, and these images have {shape[0]}.")
    backbones.check_weights(full_name)
    return _kept(name, shape, backbones.timm_backbone(full_name, shape[-1]))


def _kept(module: object, shape: tuple[int, ...], copy: "Backbone") -> OwnNetwork:
    key = plugins.keep(copy)
    if (shared := _COPIES.setdefault(key, copy)) is not copy:
        plugins.keep(shared)
    return OwnNetwork(module, shape, Part(OWN_BACKBONE, revision=key), shared)
