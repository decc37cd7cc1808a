import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

TUTORIALS = Path(__file__).parents[1] / "tutorials"

pytestmark = pytest.mark.parametrize("name", ["markers", "panels", "programs", "donors", "atlases"])


def read(name):
    return nbformat.read(TUTORIALS / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def results(notebook):
    """Each figure as a mark, and the words and numbers of everything else that a cell returns."""
    shown = [output["data"] for output in outputs(notebook) if "data" in output]
    text = " ".join("figure" if "image/png" in data else data["text/plain"] for data in shown)
    return [float(word) if re.fullmatch(r"-?\d+\.\d+", word) else word for word in text.split()]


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
    # Another processor may round the last digit the other way.
    assert results(client.execute()) == pytest.approx(results(read(name)), abs=0.011)


def test_is_kept_with_clean_outputs(name):
    notebook = read(name)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "figure" in results(notebook)
    for output in outputs(notebook):
        assert output.output_type in ("execute_result", "display_data")
        assert not re.search(r"(^|[\s'\"])/\w+/", output["data"]["text/plain"])
