import re
from pathlib import Path

from dgrepro import Study, table

ROOT = Path(__file__).parents[1]


def test_the_readmes_figures_are_those_of_the_shipped_records():
    cells = [
        table(Study("drm/colored-mnist", methods=method, selection=rule)).cell(method, "-90%")
        for method, rule in (("erm", None), ("drm", None), ("drm", "validation"))
    ]
    cells += [table(Study("matchdg/slab")).cell(method, "target") for method in ("erm", "perfmatch")]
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
