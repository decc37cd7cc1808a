"""The benchmarks' frame. The sections need their peers; `--small` checks those."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def table(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return import_module("benchmarks.table")


def test_a_table_replaces_only_its_own_place(table, tmp_path):
    page = tmp_path / "page.md"
    other = "<!-- table: b -->\nkept\n<!-- end -->\n"
    page.write_text(f"<!-- table: a -->\nold\n<!-- end -->\n{other}")
    rows = [table.speed(r"a\1", 0.5, "peer", 0.75, target=2), table.score("F1", 0.9, least=0.8)]
    assert table.fill_page("a", "\n".join(table.markdown(rows)), page)
    assert not table.fill_page("c", "lost", page)
    assert page.read_text() == (
        "<!-- table: a -->\n\n"
        "| Job | markerboost | Beside | Ratio | Target | Met |\n"
        "|---|---|---|---|---|---|\n"
        "| a\\1 | 500 ms | peer 750 ms | 1.5x | 2x | **no** |\n"
        "| F1 | 0.900 |  |  | at least 0.800 | yes |\n"
        f"\n<!-- end -->\n{other}"
    )


@pytest.mark.parametrize("folder", ["speed", "accuracy"])
def test_the_page_has_a_place_for_every_section(table, folder):
    page = table.PAGES[folder].read_text(encoding="utf-8")
    names = {path.stem for path in ROOT.glob(f"benchmarks/{folder}/[a-z]*.py")} - {"against"}
    assert names
    assert [name for name in names if f"<!-- table: {name} -->" not in page] == []


def test_a_misspelt_section_is_refused():
    command = [sys.executable, "-m", "benchmarks", "growht"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2
    assert "growht is neither a section nor a file" in done.stderr
