"""The examples of the README and the manual run, and every public name has one."""

import logging
import os
import re
import shlex
import subprocess
import sys
import textwrap
from itertools import groupby, pairwise
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import pytest
import scanpy as sc
from click.testing import CliRunner

import markerboost as mb
from markerboost.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
# These install, test, time or build the project itself, and need the checkout.
EXEMPT = ("pip install", "uv run", "python -m benchmarks", "sphinx-build", "bash .ci/run")
FENCE = re.compile(r"^ *(`{3,}|~{3,}) *([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language, the code and the line of the opening fence, for each fenced block."""
    text = page.read_text(encoding="utf-8")
    return [
        (found[2].strip(), textwrap.dedent(found[3]), text.count("\n", 0, found.start()) + 1)
        for found in FENCE.finditer(text)
    ]


def run_bash(code, place):
    """Our own commands run in this process, since a new one takes seconds to start."""
    lines = [line for line in code.replace("\\\n", " ").splitlines() if not line.startswith(EXEMPT)]
    for is_ours, run in groupby(lines, lambda line: line.startswith("markerboost ")):
        if is_ours:
            for line in run:
                words = shlex.split(line, comments=True)[1:]
                result = CliRunner().invoke(main, words, catch_exceptions=False)
                assert result.exit_code == 0, f"{place}\n{line}\n{result.output}"
            continue
        command = ["bash", "-euo", "pipefail", "-c", "\n".join(run)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, f"{place}\n{command[-1]}\n{done.stdout}{done.stderr}"


def public_names():
    for name in mb.__all__:
        member = getattr(mb, name)
        if not isinstance(member, ModuleType):
            yield name
            continue
        defined = [
            own
            for own, value in vars(member).items()
            if own[0] != "_" and getattr(value, "__module__", None) == member.__name__
        ]
        yield from (f"{name}.{own}" for own in getattr(member, "__all__", defined))


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """An empty folder, this interpreter's commands, and no screen."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    logger = logging.getLogger("markerboost")
    level = logger.level
    yield
    logger.setLevel(level)


# anndata's own notices on writing zarr.
@pytest.mark.filterwarnings("ignore:.*zarr:UserWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.usefixtures("reader")
def test_the_examples_run(page):
    namespace = {"__name__": "__main__"}
    for language, code, line in blocks(page):
        if language == "python":
            # The padding makes a traceback point to the line of the page.
            exec(compile("\n" * line + code, str(page), "exec"), namespace)
        elif language == "bash":
            run_bash(code, f"{page}:{line}")
        else:
            escapes = re.match(r"py|ipython|sh|zsh|bash|console|\{code", language)
            assert not escapes, f"{page}:{line} would not be run. Mark it as python or bash."


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if "pbmc68k" in page.read_text(encoding="utf-8")],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("reader")
def test_examples_on_scanpys_data_run_under_its_v2_preset(page):
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        test_the_examples_run(page)


def test_ci_runs_the_readmes_commands():
    commands = next(code for language, code, _ in blocks(README) if language == "bash")
    script = (ROOT / ".ci" / "run").read_text().splitlines()
    assert len(commands.splitlines()) == 2
    assert set(commands.splitlines()) <= set(script)


def test_every_public_name_has_an_example():
    found, examples = blocks(ROOT / "docs" / "api.md"), {}
    for (_, directive, _), (language, code, _) in pairwise(found):
        if name := re.match(r"\.\. auto\w+:: markerboost\.([\w.]+)", directive):
            examples[name[1]] = code if language == "python" else ""
    assert set(examples) == set(public_names())
    assert [name for name, code in examples.items() if f"mb.{name}" not in code] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", README.read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]} - {"index.md"}
