"""The build: execute the notebooks, then make the book from nothing but their fresh output."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import papermill
from joblib import cpu_count
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError

from dgrepro.book.sources import RUNS, copy_file, find_sources, source_files
from dgrepro.errors import UsageError, check_name
from dgrepro.experiments import SCALES
from dgrepro.paths import BOOK_SOURCES, LIBRARY, PACKAGED, home
from dgrepro.runs.run import check_options
from dgrepro.runs.store import RECORDS, Store
from dgrepro.runs.workers import in_a_worker, survey

CHECKOUT = LIBRARY.parent  # if the package is run from one
LIVE = "live"  # trains in every build
# Their numbers come from this machine, not from records. They are the slowest, and so are started first.
UNRECORDED = (LIVE, "own-data", "own-method", "own-loop")
# How the names begin of the notebooks that only read the records that the others train.
READERS = ("claims", "discrepancies", "findings", "report-")
WRITTEN = ".dgrepro-files"  # lists a site's files, so that the next build deletes those and no others
# Notebooks are executed side by side. If each also took a thread a core, the threads would spin while they
# wait for one another: on two cores, that made the chapter on one's own loop cost five times as much.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def build_report(
    scale: str | None, train: bool, only: list[str], out: Path | None, device: str = "auto"
) -> Path:
    """Build the book in ``html`` under ``out``, and return its front page.

    Args:
        scale: Whose results to show; ``None`` is each experiment's shipped scale.
        train: Train the runs that have no record.
        only: If any are named, just these notebooks may train, and another is executed only if what it
            reads has changed.
        out: By default ``_build``, beside the sources or, for a wheel's, in the working directory.
        device: Where the chapters train.

    Raises:
        UsageError: For a wrong name, a failed notebook, a warning of Sphinx's, or a folder that is not ours.
    """
    sources = find_sources()
    notebooks = {path.stem: path for path in sorted((sources / "notebooks").glob("[!.]*.ipynb"))}
    if scale is not None:
        check_name(scale, SCALES, "scale")
    check_options(False, None, None, device, "auto")
    if device not in ("auto", "cpu"):
        in_a_worker(survey, device)  # refuse it before the last book is deleted
    named = {check_name(Path(name).stem, notebooks, "notebook") for name in only} or set(notebooks)
    # Git ignores these folders of a checkout. Anywhere else they may hold the user's files.
    in_checkout = out is None and sources == CHECKOUT
    usual = (Path.cwd() if sources == PACKAGED else sources) / "_build"
    site = (usual if out is None else out.expanduser().absolute()) / "html"
    earlier = {path.stem: path.read_text("utf-8") for path in (site / "_sources" / RUNS).glob("*.ipynb")}
    if in_checkout:
        for last in (site, sources / RUNS):
            shutil.rmtree(last, ignore_errors=True)
    with _writing(site):
        _clear(site)
    with TemporaryDirectory() as folder:
        stage = _stage(sources, Path(folder))
        _say(f"Using the notebooks and pages in {sources}")

        def chapter(name: str) -> None:
            inputs = _hash_of_inputs(notebooks[name], scale)
            copy = stage / RUNS / f"{name}.ipynb"
            if name not in named and inputs in earlier.get(name, ""):
                copy.write_text(earlier[name], "utf-8")
                return
            _say(f"Executing {name}")
            parameters = {
                "scale": scale,
                "train": name == LIVE or (train and name in named),
                "device": device,
            }
            executed = execute(notebooks[name], parameters)
            # A reader's own records, scale or copy may fairly say something else.
            if (
                sources == BOOK_SOURCES
                and scale is None
                and name not in UNRECORDED
                and not Store().own.records
            ):
                check_sentences(name, executed)
            executed.metadata["dgrepro"] = {"inputs": inputs}
            nbformat.write(executed, copy)

        if train:  # one sweep at a time; those that train go first, so that the others see their records
            for name in sorted(notebooks, key=lambda name: (name.startswith(READERS), name not in named)):
                chapter(name)
        else:
            _in_parallel(chapter, sorted(notebooks, key=lambda name: name not in UNRECORDED))
        _say("Building the book")
        _sphinx(stage, sources)
        with _writing(site):
            _publish(stage / "_build" / "html", site)
            if in_checkout:
                shutil.copytree(stage / RUNS, sources / RUNS)
    return site / "index.html"


def execute(path: Path, parameters: dict[str, Any]) -> Any:
    """Run a notebook. Its progress and warnings go to standard error, and stay out of the result."""
    try:
        notebook = nbformat.read(path, 4)
    except (OSError, ValueError, nbformat.ValidationError) as error:
        raise UsageError(f"Cannot read the notebook {path}: {error}. Repair it, or move it away.") from error
    declared = "\n".join(
        cell.source for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())
    )
    if not re.search("(?m)^device =", declared):  # a chapter that only reads records has none
        parameters = {name: value for name, value in parameters.items() if name != "device"}
    try:
        executed = papermill.execute_notebook(
            notebook,  # given a path, papermill would write it into the result
            None,
            parameters,
            kernel_name="python3",  # an editor saves the name of whichever kernel it ran
            language="python",
            progress_bar=False,
            stderr_file=sys.stderr,
            kernel_manager_class=_ThisInterpreter,
            extra_arguments=["--log-level=CRITICAL"],  # a kernel logs an error as it is shut down
        )
    except papermill.PapermillExecutionError as error:
        cause = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(error.traceback)).removeprefix("UsageError: ")
        raise UsageError(f"Notebook {path.stem} failed, so there is no book. {cause}") from None
    except DeadKernelError:
        raise UsageError(f"The kernel of notebook {path.stem} died, so there is no book.") from None
    _prepare_for_readers(executed)
    return executed


def _prepare_for_readers(executed: Any) -> None:
    """Readers download this notebook, so it must run with its own parameters, and not the build's."""
    executed.cells = [
        cell for cell in executed.cells if "injected-parameters" not in cell.metadata.get("tags", ())
    ]
    del executed.metadata["papermill"]
    for cell in executed.cells:
        cell.metadata.pop("papermill", None)
        if cell.cell_type == "markdown":  # its links lead from notebooks/, and its page is in book/runs/
            cell.source = cell.source.replace("](../book/", "](../")
        if "outputs" in cell:
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                _link_pages(output.get("data", {}))


def _link_pages(bundle: dict[str, Any]) -> None:
    """Turn an output's links to notebooks and Markdown files into links to their pages.

    What is kept for glue is shown in ``book/``, a folder above the chapter's own page.
    """
    for kind in (kind for kind in bundle if kind.endswith("text/html")):
        chapters, pages = ("", "../") if kind == "text/html" else (f"{RUNS.name}/", "")
        html = re.sub(r'(?<=<a href=")([\w-]+)\.ipynb', rf"{chapters}\1.html", bundle[kind])
        bundle[kind] = re.sub(r'(?<=<a href=")\.\./book/([\w/-]+)\.md', rf"{pages}\1.html", html)


def check_sentences(name: str, executed: Any) -> None:
    """Refuse a chapter that says what its records do not bear out."""
    for output in (output for cell in executed.cells for output in cell.get("outputs", ())):
        sentence = output.get("metadata", {}).get("dgrepro")
        if sentence and not sentence["holds"]:
            raise UsageError(
                f"Notebook {name} has a sentence whose condition fails on the shipped records, so there "
                f"is no book. Rewrite it. {sentence['text']}"
            )


def _in_parallel(work: Callable[[str], None], names: Sequence[str]) -> None:
    """Each notebook has a process of its own, on which a thread only waits."""
    with ThreadPoolExecutor(min(cpu_count(), 4)) as pool:
        list(pool.map(work, names))  # the first failure cancels those that have not begun


class _ThisInterpreter(AsyncKernelManager):
    """Passes over installed kernels: a user's own ``python3`` may belong to another environment."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

    async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
        await super().start_kernel(env=ONE_THREAD | dict(os.environ), **options)


def _stage(sources: Path, folder: Path) -> Path:
    """A copy of the book's sources. Building in place would let Sphinx keep numbers from the last build."""
    (folder / RUNS).mkdir(parents=True)
    for name in source_files(sources):
        if not (sources / name).exists():
            raise UsageError(f"{sources} lacks {name}. To restore it, run there: dgrepro init .")
        if not name.is_relative_to("notebooks"):
            copy_file(sources / name, folder / name)
    return folder


def _hash_of_inputs(notebook: Path, scale: str | None) -> str:
    """A hash of all that a notebook's output depends on."""
    library = sorted(path for path in LIBRARY.rglob("*") if path.suffix in (".py", ".csv", ".jsonl"))
    digest = hashlib.sha256(str(scale).encode())
    for path in (notebook, home() / RECORDS, *library):
        digest.update(hashlib.sha256(path.read_bytes() if path.is_file() else b"").digest())
    return digest.hexdigest()


def _sphinx(stage: Path, sources: Path) -> None:
    # Sphinx keeps nearly every object that it makes, so frequent collections would only cost time.
    program = "import gc; gc.set_threshold(100_000); from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-c", program, "build", ".", "--warningiserror", "--keep-going", "--quiet"]
    done = subprocess.run(command, cwd=stage, capture_output=True, text=True, errors="replace")
    if done.returncode:
        warnings = done.stderr.partition("Traceback (most recent")[0].strip() or done.stderr
        raise UsageError(f"The book did not build.\n{warnings.replace(str(stage), str(sources))}")


def _clear(site: Path) -> None:
    """Remove the last build before this one starts, so that a failure leaves no page that looks current."""
    site.mkdir(parents=True, exist_ok=True)
    listing = site / WRITTEN
    if not listing.exists() and any(site.iterdir()):
        raise UsageError(f"{site} holds files that no build of the report made. Choose another --out.")
    written = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    for path in sorted(site.rglob("*"), reverse=True):
        if path.relative_to(site).as_posix() not in written:
            continue
        if not path.is_dir():
            path.unlink()
        elif not any(path.iterdir()):
            path.rmdir()
    listing.write_text("", "utf-8")


def _publish(built: Path, site: Path) -> None:
    names = [path.relative_to(built).as_posix() for path in sorted(built.rglob("*"))]
    if taken := next((name for name in names if (site / name).is_file()), None):
        raise UsageError(f"The book would overwrite {site / taken}. Move it, or choose another --out.")
    (site / WRITTEN).write_text("\n".join(names), "utf-8")
    shutil.copytree(built, site, dirs_exist_ok=True)


@contextmanager
def _writing(site: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write the book to {site}: {error}. Choose another --out.") from error


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
