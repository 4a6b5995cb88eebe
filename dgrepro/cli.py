"""The ``dgrepro`` command. Results go to standard output, and progress to standard error."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dgrepro import __version__
from dgrepro.errors import UsageError, check_count, check_name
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
    dry: Annotated[bool, Option("--dry-run", help="Only list the runs, their data and their time.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Train recorded runs again.")] = False,
    max_hours: Annotated[float | None, Option(help="Start no run after this long.")] = None,
    workers: Annotated[int | None, Option(help="Runs at a time; one a core, or four a GPU.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, Option(help="auto, float32 or bfloat16.")] = "auto",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
) -> None:
    """Train the runs that have no record, then print the tables."""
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
    format: Annotated[str, Option(help="text, csv, markdown or latex.")] = "text",
    hparams: Annotated[bool, Option("--hparams", help="List each cell's chosen hyperparameters.")] = False,
) -> None:
    """Print our results beside the published ones."""
    if check_name(format, FORMATS, "format") != "text" and hparams:
        raise UsageError("--hparams prints JSON Lines. Leave out --format.")
    choices = _choices(scale, methods, held_out, seeds, draws, selection)
    if experiment is None and format == "csv" and not hparams:
        print(all_cells(**choices))
        return
    tables = all_tables(**choices) if experiment is None else [table(Study(experiment, **choices))]
    print(chosen_hparams(tables) if hparams else render(tables, format))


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


def _choices(
    scale: str | None,
    methods: list[str] | None,
    held_out: list[str] | None,
    seeds: int | None,
    draws: int | None,
    selection: str | None,
) -> dict[str, Any]:
    names = {"methods": methods, "held_out": held_out}
    joined = {key: ",".join(values) if values else None for key, values in names.items()}
    return {"scale": scale, "seeds": seeds, "draws": draws, "selection": selection, **joined}


def main() -> None:
    try:
        app()
    except (UsageError, SweepError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
