"""The README and the manual, held to the records and to the program."""

import io
import re
import shlex
from pathlib import Path

import pytest
from PIL import Image
from typer.main import get_command

from dgrepro import cli
from dgrepro.book import findings
from tests import chapters
from tests.support import dgrepro

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "book" / "guide").glob("*.md"))]


def commands(path):
    """The words after `dgrepro` in each shell example."""
    blocks = re.findall(r"```(?:bash|console)\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    lines = re.findall(r"^(?:\$ |nohup )?dgrepro ([^>&\n]*)", "".join(blocks), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_committed_findings_are_those_of_the_shipped_records(no_data):
    made = findings.files(chapters.execute("findings"), ROOT)
    for path, content in made.items():
        if path.suffix == ".png":  # its bytes vary with the fonts at hand
            assert Image.open(path).size == Image.open(io.BytesIO(content)).size
        else:
            assert path.read_text("utf-8") == content.decode(), "Run: make findings"
    assert re.search(r"DRM on Colored MNIST .* ± ", made[ROOT / "README.md"].decode())
    assert "glue" not in made[ROOT / "book" / "findings.md"].decode()


def test_the_readmes_first_commands_run(no_data):
    shown, trained = (dgrepro(*words) for words in commands(ROOT / "README.md")[:2])
    assert (shown.returncode, trained.returncode) == (0, 0), shown.stderr + trained.stderr
    assert re.search(r"PerfMatch .* 10 × 1", shown.stdout)
    assert re.search(r"PerfMatch .* 1 × 1", trained.stdout)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_command_and_link_of_the_manual_exists(path):
    for words in commands(path):
        command = get_command(cli.app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {name for parameter in command.params for name in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options
    for target in re.findall(r"\]\(([^)#:]+)[)#]", path.read_text("utf-8")):
        built = "runs/" in target  # an executed notebook
        assert (ROOT / "notebooks" / Path(target).name if built else path.parent / target).exists()


def test_the_manuals_python_examples_run(capsys):
    page = (ROOT / "book/guide/running.md").read_text("utf-8")
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, {})
    assert re.search(r"PerfMatch minus ERM: \+[\d.]+ ± [\d.]+ points", capsys.readouterr().out)


@pytest.mark.slow
def test_the_readmes_loop_escapes_the_colour():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(example, names := {})
    x, y = next(iter(names["DataLoader"](names["sets"]["-90%"], batch_size=2000)))
    assert (names["net"](x).argmax(1) == y).float().mean() > 0.3  # the colour scores 0.1
