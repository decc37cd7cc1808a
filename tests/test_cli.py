from click.testing import CliRunner

from markerboost.cli import main


def test_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 0
    assert "95 cells  CD79A MS4A1" in result.output
    assert (tmp_path / "markerboost_demo.png").read_bytes().startswith(b"\x89PNG")
