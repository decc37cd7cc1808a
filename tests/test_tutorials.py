import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIALS = Path(__file__).parents[1] / "tutorials"

pytestmark = pytest.mark.parametrize("name", ["markers", "paths", "donors", "panels", "atlases"])


def read(name):
    return nbformat.read(TUTORIALS / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def results(notebook):
    """Each figure as a mark, and the values that no version of pandas prints differently."""
    shown = [output["data"] for output in outputs(notebook) if "data" in output]
    return [
        "figure" if "image/png" in data else data["text/plain"].split("dtype")[0].split()
        for data in shown
        if "text/html" not in data
    ]


@pytest.mark.notebooks
@pytest.mark.parametrize("preset", ["scanpy-v1", "scanpy-v2-preview"])
def test_runs_and_gives_what_it_shows(name, preset, tmp_path, monkeypatch):
    if preset != "scanpy-v1" and "pbmc68k" not in str(read(name)):
        pytest.skip("The presets differ in scanpy's data, which this tutorial does not use.")
    monkeypatch.setenv("SCANPY_PRESET", preset)
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("TQDM_DISABLE", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    client = NotebookClient(read(name), timeout=600, resources={"metadata": {"path": tmp_path}})
    assert results(client.execute()) == results(read(name))


def test_is_kept_with_clean_outputs(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "figure" in results(notebook)
    for output in outputs(notebook):
        assert output.output_type in ("execute_result", "display_data")
        assert not re.search(r"(^|[\s'\"])/\w+/", output["data"]["text/plain"])
