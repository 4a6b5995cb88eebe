"""The ``dgrepro`` command. Results go to standard output, and progress to standard error."""

import sys
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dgrepro import __version__
from dgrepro.errors import UsageError, check_count, check_name
from dgrepro.own import api, commands
from dgrepro.own.methods import load_plugin
from dgrepro.report.catalogue import all_cells, all_tables, catalogue
from dgrepro.report.formats import FORMATS, chosen_hparams, render
from dgrepro.report.table import table
from dgrepro.runs.dry_run import dry_run
from dgrepro.runs.run import SweepError, check_options, run
from dgrepro.runs.store import Store, shipped_shelf
from dgrepro.runs.study import Study

app = typer.Typer(
    help="Rerun a reproducibility report on DRM and MatchDG.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data_app = typer.Typer(help="Data sets and pretrained weights.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")

Scale = Annotated[str | None, Option(help="smoke, laptop (the default) or paper.")]
Methods = Annotated[list[str] | None, Option(help="Names, separated by commas.")]
HeldOut = Annotated[list[str] | None, Option(help="Held-out domains, separated by commas.")]
Seeds = Annotated[int | None, Option(help="How many seeds.")]
Draws = Annotated[int | None, Option(help="How many hyperparameter draws a seed.")]
Selection = Annotated[str | None, Option(help="A selection rule; by default each method's published one.")]
TextOrCsv = Annotated[str, Option(help="text or csv.")]
TEXT_OR_CSV = ("text", "csv")
Format = Annotated[str, Option(help="text, csv, markdown or latex.")]
Dry = Annotated[bool, Option("--dry-run", help="Only list the runs, their data and their time.")]
Fresh = Annotated[bool, Option("--fresh", help="Train recorded runs again.")]
Workers = Annotated[int | None, Option(help="Runs at a time; one a core, or four a GPU.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Plugins = Annotated[list[Path] | None, Option(metavar="FILE", help="A Python file that adds your method.")]

OwnData = Annotated[Path, Argument(metavar="DATA", help="A domain/class/image folder, or a CSV file.")]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The classes, if not in `label`.")]
Domain = Annotated[str | None, Option(metavar="COLUMN", help="The domains, if not in `domain`.")]
Group = Annotated[str | None, Option(metavar="COLUMN", help="What is never split, if not in `group`.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMNS", help="Columns that are no features.")]
Backbone = Annotated[str | None, Option(help="resnet18 (the default), resnet50 or small-cnn.")]
ImageSize = Annotated[int | None, Option(help="The side in pixels; 224, or 64 for small-cnn.")]
Frozen = Annotated[
    bool | None, Option("--frozen/--fine-tune", help="By default a ResNet is frozen on a CPU.")
]
Steps = Annotated[int | None, Option(help="Updates a run; 800 by default.")]
Rate = Annotated[float | None, Option(help="The default learning rate.")]


def _version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command("list")
def list_command() -> None:
    """List the experiments, data sets, methods and selection rules."""
    print(catalogue())


@app.command("run")
def run_command(
    experiments: Annotated[list[str], Argument(metavar="EXPERIMENT...")],
    scale: Scale = None,
    methods: Methods = None,
    held_out: HeldOut = None,
    seeds: Seeds = None,
    draws: Draws = None,
    selection: Selection = None,
    dry: Dry = False,
    fresh: Fresh = False,
    max_hours: Annotated[float | None, Option(help="Start no run after this long.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    plugin: Plugins = None,
) -> None:
    """Train the runs that have no record, then print the tables."""
    _load(plugin)
    choices = _choices(scale, methods, held_out, seeds, draws, selection)
    studies = [Study(name, **choices) for name in dict.fromkeys(experiments)]
    check_options(fresh, max_hours, workers, device, precision)
    store = Store()
    if dry:
        print(dry_run(*studies, fresh=fresh, workers=workers, device=device, store=store))
        return
    run(
        *studies,
        fresh=fresh,
        max_hours=max_hours,
        workers=workers,
        device=device,
        precision=precision,
        scheduler=scheduler,
        store=store,
    )
    print(render([table(study, store) for study in studies], "text"))


@app.command("table")
def table_command(
    experiment: Annotated[str | None, Argument(help="By default, all of them at every scale.")] = None,
    scale: Scale = None,
    methods: Methods = None,
    held_out: HeldOut = None,
    seeds: Seeds = None,
    draws: Draws = None,
    selection: Selection = None,
    format: Format = "text",
    hparams: Annotated[bool, Option("--hparams", help="List each cell's chosen hyperparameters.")] = False,
    plugin: Plugins = None,
) -> None:
    """Print our results beside the published ones."""
    _load(plugin)
    if check_name(format, FORMATS, "format") != "text" and hparams:
        raise UsageError("--hparams prints JSON Lines. Leave out --format.")
    choices = _choices(scale, methods, held_out, seeds, draws, selection)
    if experiment is None and format == "csv" and not hparams:
        print(all_cells(**choices))
        return
    tables = all_tables(**choices) if experiment is None else [table(Study(experiment, **choices))]
    if text := chosen_hparams(tables) if hparams else render(tables, format):
        print(text)
    else:
        print("These cells have no result. Without --hparams, the table says why.", file=sys.stderr)


@app.command("compare")
def compare_command(
    data: OwnData,
    methods: Annotated[
        list[str] | None, Option(help="By default erm,drm,matchdg, and your plugins'.")
    ] = None,
    held_out: HeldOut = None,
    seeds: Seeds = None,
    draws: Draws = None,
    label: Label = None,
    domain: Domain = None,
    group: Group = None,
    ignore: Ignore = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    frozen: Frozen = None,
    steps: Steps = None,
    lr: Rate = None,
    format: Format = "text",
    dry: Dry = False,
    fresh: Fresh = False,
    workers: Workers = None,
    device: Device = "auto",
    plugin: Plugins = None,
) -> None:
    """Compare methods on your own data, holding out each domain in turn."""
    check_name(format, FORMATS, "format")
    _load(plugin)
    result = api.compare(
        commands.checked(data, label=label, domain=domain, group=group, ignore=_joined(ignore)),
        _joined(methods),
        held_out=_joined(held_out),
        seeds=seeds,
        draws=draws,
        backbone=backbone,
        image_size=image_size,
        frozen=frozen,
        steps=steps,
        lr=lr,
        dry_run=dry,
        fresh=fresh,
        workers=workers,
        device=device,
    )
    if not dry:
        print(result.render(format))


@app.command("fit")
def fit_command(
    data: OwnData,
    out: Annotated[Path, Option(metavar="DIR", help="Where to save the model.")],
    method: Annotated[str, Option(help="One name.")] = "erm",
    seed: Annotated[int, Option(help="Which seed.")] = 0,
    draws: Draws = None,
    label: Label = None,
    domain: Domain = None,
    group: Group = None,
    ignore: Ignore = None,
    backbone: Backbone = None,
    image_size: ImageSize = None,
    frozen: Frozen = None,
    steps: Steps = None,
    lr: Rate = None,
    fresh: Fresh = False,
    workers: Workers = None,
    device: Device = "auto",
    plugin: Plugins = None,
) -> None:
    """Train on all domains of your own data, and save the model."""
    from dgrepro.own.model import vacant

    vacant(out)
    _load(plugin)
    examples = commands.checked(data, label=label, domain=domain, group=group, ignore=_joined(ignore))
    network: dict[str, Any] = {"backbone": backbone, "image_size": image_size, "frozen": frozen}
    training: dict[str, Any] = {"seed": seed, "draws": draws, "steps": steps, "lr": lr}
    api.fit(examples, method, **network, **training, fresh=fresh, workers=workers, device=device).save(out)
    print(f"Saved the model in {out}.")


@app.command("predict")
def predict_command(
    model: Annotated[Path, Argument(metavar="DIR", help="A folder that `fit` wrote.")],
    inputs: Annotated[Path, Argument(metavar="NEW", help="A folder of images, one image, or a CSV file.")],
) -> None:
    """Print a saved model's probabilities for new inputs, as CSV."""
    print(commands.predictions(model, inputs), end="")


@app.command("audit")
def audit_command(format: TextOrCsv = "text") -> None:
    """Check the papers' printed numbers against each other."""
    from dgrepro.report import audit

    print(audit.render(format))


@app.command("claims")
def claims_command(format: TextOrCsv = "text") -> None:
    """Test the papers' claims on the records."""
    from dgrepro.report import claims

    print(claims.render(format))


@app.command("report")
def report_command(
    scale: Scale = None,
    train: Annotated[bool, Option("--train", help="Train the runs that have no record.")] = False,
    only: Annotated[
        list[str] | None, Option(metavar="NOTEBOOK", help="Execute this one, and others only if out of date.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Build the book in DIR/html.")] = None,
) -> None:
    """Execute the notebooks, build the book, and print the page to open."""
    from dgrepro.report.book import build_report

    print(build_report(scale=scale, train=train, only=only or [], out=out))


@app.command("init")
def init_command(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Copy the notebooks and the book to DIR, for editing."""
    from dgrepro.report.sources import init

    print(init(folder))


@app.command("import")
def import_command(
    folder: Annotated[Path, Argument(metavar="DIR", help="The sweep's folder, with a folder for each run.")],
    format: TextOrCsv = "text",
) -> None:
    """Print a DomainBed sweep's tables, under all three rules."""
    from dgrepro.importer.cells import cells_of, counted
    from dgrepro.importer.folder import read_sweep
    from dgrepro.importer.tables import as_csv, as_text

    check_name(format, TEXT_OR_CSV, "format")
    sweep = read_sweep(folder)
    print((as_csv if format == "csv" else as_text)(cells_of(sweep)), flush=True)
    print(*sweep.remarks, f"Counted {counted(len(sweep.runs), 'run')}.", sep="\n", file=sys.stderr)


@app.command("verify")
def verify_command(
    quick: Annotated[bool, Option("--quick", help="Replay the first steps of each method.")] = False,
    sample: Annotated[int, Option(metavar="N", help="How many runs to retrain whole.")] = 3,
) -> None:
    """Retrain shipped runs, and compare them with their records."""
    from dgrepro.runs import verify

    check_count(sample, "--sample", 10**6)
    shelf, results = shipped_shelf(), set()
    for check in verify.replay_each_method(shelf) if quick else verify.retrain_sample(shelf, sample):
        print(check, flush=True)
        results.add(check.result)
    if verify.DIFFERS in results or results <= {verify.SKIPPED}:
        raise typer.Exit(1)


@app.command("ship")
def ship_command() -> None:
    """Add your own records to those that this checkout ships."""
    from dgrepro.runs.ship import ship

    lines = [f"Added {count} to dgrepro/records/{name}" for name, count in ship(Store(shipped=False)).items()]
    print("\n".join(lines) or "Nothing to add: your runs are shipped already, or are smoke or demo runs.")


@data_app.command("get")
def get_command(
    name: Annotated[str, Argument(help="A download from `dgrepro list`.")],
    archive: Annotated[Path | None, Option("--from", help="An archive or folder that you have.")] = None,
) -> None:
    """Download a data set or pretrained weights, and check them."""
    from dgrepro.data.download import get

    get(name, archive)


@data_app.command("check")
def check_command(
    data: OwnData, label: Label = None, domain: Domain = None, group: Group = None, ignore: Ignore = None
) -> None:
    """Count your own data by domain and class, and name each path or row at fault."""
    commands.check(data, label=label, domain=domain, group=group, ignore=_joined(ignore))


def _load(files: list[Path] | None) -> None:
    for file in files or ():
        load_plugin(file)


def _joined(values: list[str] | None) -> str | None:
    return ",".join(values) if values else None


def _choices(
    scale: str | None,
    methods: list[str] | None,
    held_out: list[str] | None,
    seeds: int | None,
    draws: int | None,
    selection: str | None,
) -> dict[str, Any]:
    joined = {"methods": _joined(methods), "held_out": _joined(held_out)}
    return {"scale": scale, "seeds": seeds, "draws": draws, "selection": selection, **joined}


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a user's names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (UsageError, SweepError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
