"""The manual's Python and commands, and the notebooks, run at small size."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from samples import run

ROOT = Path(__file__).parents[1]
PAGES = {
    page.stem: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
EXAMPLES = {
    f"{name}-{number}": code
    for name, text in PAGES.items()
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.S))
}
COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for text in PAGES.values()
    for block in re.findall(r"```sh\n(.*?)```", text, re.S)
    for line in block.replace("\\\n", " ").splitlines()
    if re.match(r"isotach (train|evaluate|predict|prepare|fetch)", line) and "config=" not in line
]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXAMPLES)
def test_the_python_examples_run(name):
    exec(EXAMPLES[name], {"__name__": "example"})


@pytest.mark.parametrize(
    "notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem
)
def test_the_notebooks_run(notebook, tmp_path):
    names = {}
    for cell in json.loads(notebook.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]).replace("STEPS = 150", "STEPS = 6"), names)
    assert names["scores"].value.notna().all() and list(tmp_path.rglob("report.html"))
    plt.close("all")


def test_every_command_has_only_settings_that_exist(capsys):
    """Most need a user's files, so they are composed, with the first value of each list."""
    for command in COMMANDS:
        words = [
            x if re.search(r"=[\[{]", x) else x.partition(",")[0] for x in command if x != "-m"
        ]
        run(*words, "--cfg", "job")
        assert "workflow:" in capsys.readouterr().out, command


def test_every_link_leads_to_a_file():
    for name, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (ROOT / ("" if name == "README" else "docs") / target).exists(), (name, target)


def test_the_examples_of_extending_are_short():
    lengths = [code.count("\n") for name, code in EXAMPLES.items() if name.startswith("extending")]
    assert len(lengths) >= 7 and max(lengths) < 30


def test_the_site_builds_with_its_reference_and_loads_nothing_from_elsewhere(tmp_path):
    command = "-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", tmp_path / "site"
    subprocess.run([sys.executable, *command], check=True)
    pages = {page.stem: page.read_text("utf-8") for page in tmp_path.glob("site/*.html")}
    assert set(PAGES) - {"README"} <= set(pages) and "Gaspari-Cohn taper reaches" in pages["api"]
    assert not re.search(
        r'<(script|link|img)[^>]*(src|href)="(https?:)?//', "".join(pages.values())
    )
