import gzip
from pathlib import Path

import pandas as pd
import pytest

from markerboost._inputs.table_files import read_table

EXPECTED = [["B", "CD79A,MS4A1"], ["γδ T", "TRDC"], ["007", "-"]]


def cells(path):
    table = read_table(path)
    assert table.columns.tolist() == ["type", "genes"]
    return table.fillna("-").to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        'type,genes\nB,"CD79A,MS4A1"\nγδ T,TRDC\n007,',
        "\ufefftype;genes\r\nB;CD79A,MS4A1\r\nγδ T;TRDC\r\n007;NA\r\n",
        "type\tgenes\rB\tCD79A,MS4A1\rγδ T\tTRDC\r007\r",
        'Our markers,,\n,,\ntype,genes,\nB,"CD79A,MS4A1",\n\nγδ T,TRDC,\n007,,\n,,\n',
        '# made, twice\ntype, genes\nB, "CD79A,MS4A1"\n γδ\xa0T\xa0, TRDC \ntype,genes\n007,',
        ',type,genes\n,B,"CD79A,MS4A1"\n,γδ T,TRDC\n,007,\n',
    ],
)
def test_text_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert cells(tmp_path / "a.csv") == cells(tmp_path / "a.csv.gz") == EXPECTED


def test_row_numbers_from_r_need_no_header(tmp_path):
    (tmp_path / "a.tsv").write_text('"type"\t"genes"\n"1"\t"B"\t"CD19"\n"2"\t"T"\t"CD3D"\n')
    table = read_table(tmp_path / "a.tsv")
    assert table[["type", "genes"]].to_numpy().tolist() == [["B", "CD19"], ["T", "CD3D"]]


def test_a_workbook(tmp_path):
    table = pd.DataFrame(EXPECTED, columns=["type", "genes"]).replace("-", None)
    table.to_excel(tmp_path / "a.xlsx", index=False, startrow=2, startcol=1)
    assert cells(tmp_path / "a.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b" \n,\n", "is empty"),
        ("a.csv", "a,b\n1,2".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"a,b\n1,2\n3,4,5\n6,7", "Row 3 of .* has 3 cells"),
        ("a.csv", b"a,b,b\n1,2,3", "2 columns named 'b'"),
        ("a.csv.gz", gzip.compress(b"a,b\n1,2", mtime=0)[:-9], "as a gzip file"),
        ("a.xlsx", b"a,b", "as a workbook"),
    ],
)
def test_a_bad_table_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(tmp_path / name)


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "map.csv").write_text("human,mouse\nCD4,Cd4\n")
    assert read_table(Path("~/map.csv"))["mouse"].tolist() == ["Cd4"]
