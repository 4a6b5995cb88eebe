"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dgrepro.custom.methods import load_plugin

Scale = Annotated[str | None, Option(help="smoke, laptop (the default) or paper.")]
Methods = Annotated[list[str] | None, Option(help="Names, separated by commas.")]
HeldOut = Annotated[list[str] | None, Option(help="Held-out domains, separated by commas.")]
Seeds = Annotated[int | None, Option(help="How many seeds.")]
Draws = Annotated[int | None, Option(help="How many hyperparameter draws a seed.")]
Selection = Annotated[str | None, Option(help="A selection rule; by default each method's published one.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Another value for a hyperparameter.")
]
TextOrCsv = Annotated[str, Option(help="text or csv.")]
TEXT_OR_CSV = ("text", "csv")
Format = Annotated[str, Option(help="text, csv, markdown or latex.")]
Dry = Annotated[bool, Option("--dry-run", help="List the runs and their data, and time a few steps here.")]
Fresh = Annotated[bool, Option("--fresh", help="Train recorded runs again.")]
Workers = Annotated[int | None, Option(help="Runs at a time; one a core, or up to four a GPU.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N, or mps (untried).")]
Plugins = Annotated[list[Path] | None, Option(metavar="FILE", help="A Python file that adds your method.")]


def load_plugins(files: list[Path] | None) -> None:
    for file in files or ():
        load_plugin(file)


def joined(values: list[str] | None) -> str | None:
    return ",".join(values) if values else None


def study_choices(
    scale: str | None,
    methods: list[str] | None,
    held_out: list[str] | None,
    seeds: int | None,
    draws: int | None,
    selection: str | None,
    hparams: list[str] | None,
) -> dict[str, Any]:
    names = {"methods": joined(methods), "held_out": joined(held_out), "hparams": joined(hparams)}
    return {"scale": scale, "seeds": seeds, "draws": draws, "selection": selection, **names}
