import re
from pathlib import Path

from dgrepro import Study, table

ROOT = Path(__file__).parents[1]


def test_the_readmes_figures_are_those_of_the_shipped_records():
    plain = {"methods": "drm", "selection": "validation"}
    choices = [{"methods": "erm"}, {"methods": "drm"}, plain, {**plain, "draws": 1}]
    cells = [table(Study("drm/colored-mnist", held_out="-90%", **each)).cells[0] for each in choices]
    slab = table(Study("matchdg/slab", methods="erm,mmd,pooled-erm,perfmatch"))
    cells += [slab.cell(method, "target") for method in slab.methods]
    rows = re.findall(r"\| ([\d.]+ ± [\d.]+) \|(.*)\|", (ROOT / "README.md").read_text("utf-8"))
    assert [(ours, [float(n) for n in re.findall(r"[\d.]+", theirs)]) for ours, theirs in rows] == [
        (f"{cell.estimate:.1f}", [figure.mean for figure in cell.published]) for cell in cells
    ]


def test_the_manuals_python_example_runs(capsys):
    example = re.findall(
        r"```python\n(.*?)```", (ROOT / "book/guide/running.md").read_text("utf-8"), re.DOTALL
    )[0]
    exec(example, {})
    assert re.search(r"PerfMatch minus ERM: [\d.]+ ± [\d.]+ points", capsys.readouterr().out)
