"""Running the command line in the current folder."""

from pathlib import Path

import pandas as pd
from click.testing import CliRunner
from numpy.testing import assert_allclose

import markerboost as mb
from markerboost.cli import main


def run(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def refused(command):
    before = contents()
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    lines = [line for line in result.output.splitlines() if not line.startswith("Note: ")]
    assert result.exit_code != 0
    assert len(lines) == 1, result.output
    assert lines[0].startswith("Error: ")
    assert contents() == before
    return lines[0]


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def table(name):
    return pd.read_csv(f"out/{name}.csv")


def assert_same_markers(adata):
    found, expected = table("markers"), mb.get.markers_df(adata)
    assert len(found)
    assert found["names"].tolist() == expected["names"].tolist()
    assert_allclose(found["coefficient"], expected["coefficient"], rtol=1e-5)


def assert_explained(*workbooks):
    """The last sheet of each says what the columns of the others mean."""
    for workbook in workbooks:
        sheets = pd.read_excel(f"out/{workbook}", sheet_name=None)
        explained = sheets.pop("columns").dropna()
        assert "command" in sheets.pop("settings")["setting"].tolist()
        columns = {
            (name, column)
            for name, sheet in sheets.items()
            for column in sheet.columns[: 1 if name.endswith("confusion") else None]
        }
        missing = columns - set(zip(explained["sheet"], explained["column"], strict=True))
        assert not missing, f"Add {missing} to _report/columns.toml."
