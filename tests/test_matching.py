"""Finding one data set's genes in another."""

import numpy as np
import pandas as pd
import pytest

from markerboost._inputs.matching import find_in_query, second_names

SYMBOLS = ["CD3D", "MS4A1", "AL627309.1", "LYZ"]
IDS = [f"ENSG0000000000{j}" for j in range(4)]
NUMBERS = ["0", "1", "2", "3"]


def table(index, **columns):
    """With the genes in reverse order."""
    return pd.DataFrame(columns, index=index)[::-1]


@pytest.mark.parametrize(
    ("names", "second", "var", "message"),
    [
        (SYMBOLS, [], table(SYMBOLS), ""),
        (SYMBOLS, [], table(IDS, anything=SYMBOLS), "4 by var['anything']"),
        (SYMBOLS, [], table(NUMBERS, feature_name=pd.Categorical(SYMBOLS)), "feature_name"),
        (SYMBOLS, [], table([name.capitalize() for name in SYMBOLS]), "letter case"),
        (SYMBOLS, IDS, table(IDS), ""),
        (IDS, SYMBOLS, table(SYMBOLS), ""),
        (IDS, [], table(SYMBOLS, gene_ids=[f"{name}.12" for name in IDS]), "without versions"),
        ([f"{name}.1" for name in IDS], [], table([f"{name}.2" for name in IDS]), "versions"),
        (NUMBERS, SYMBOLS, table(NUMBERS[::-1], _index=SYMBOLS), "_index"),
        (NUMBERS, [], table(NUMBERS), ""),
    ],
)
def test_names_as_users_have_them(names, second, var, message, caplog):
    assert find_in_query(names, var, second=second).tolist() == [3, 2, 1, 0]
    assert message in caplog.text
    assert bool(message) == bool(caplog.text)


def test_symbols_keep_their_numbers():
    assert find_in_query(SYMBOLS, table(["AL627309.2", "LYZ"])).tolist() == [-1, -1, -1, 0]


def test_exact_names_come_first_and_no_gene_is_taken_twice():
    assert find_in_query(["Ab", "AB", "ab"], table(["AB", "Ab"])).tolist() == [0, 1, -1]


def test_ambiguous_names_are_left_out_unless_an_id_settles_them(caplog):
    var = table(["CD3D", "LYZ", "AL627309.1", "LYZ"], gene_ids=IDS)
    assert find_in_query(SYMBOLS, var).tolist() == [3, -1, 1, -1]
    assert "could mean two genes, and are left out: 'LYZ'" in caplog.text
    assert find_in_query(SYMBOLS, var, second=IDS).tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    "gene_map",
    [
        {"Lyz2": "LYZ", "CD20": "MS4A1"},
        {"LYZ": "Lyz2", "MS4A1": ["CD20"], "CD3D": None},
        pd.Series({"Lyz2": "LYZ", "CD20": "MS4A1"}),
        pd.DataFrame({"human": ["LYZ", "LYZ", "MS4A1"], "other": ["Lyz2", "Lyz2", "CD20"]}),
    ],
)
def test_gene_map(gene_map):
    var = table(["Cd3d", "CD20", "x", "Lyz2"])
    assert find_in_query(SYMBOLS, var, gene_map=gene_map).tolist() == [3, 2, -1, 0]


def test_a_gene_map_with_more_columns():
    """As BioMart exports it, with a row per transcript."""
    gene_map = pd.DataFrame(
        {
            "transcript": ["t1", "t2", "t3", "t4"],
            "human": ["LYZ", "LYZ", "MS4A1", None],
            "empty": None,
            "mouse": ["Lyz2", "Lyz2", "CD20", "x"],
            "confidence": [1, 1, 0, 0],
        }
    )
    var = table(["Cd3d", "CD20", "x", "Lyz2"])
    places = find_in_query(["LYZ", "MS4A1", "CD3D", "NKG7"], var, gene_map=gene_map)
    assert places.tolist() == [0, 2, 3, -1]
    with pytest.raises(ValueError, match="gene_map needs rows that pair"):
        find_in_query(SYMBOLS, var, gene_map=gene_map[["mouse"]])


def test_two_orthologues_are_ambiguous():
    gene_map = {"Lyz1": "LYZ", "Lyz2": "LYZ", "t3": "CD3D"}
    places = find_in_query(SYMBOLS, table(list(gene_map)), gene_map=gene_map)
    assert places.tolist() == [0, -1, -1, -1]
    with pytest.raises(TypeError, match="gene_map must be"):
        find_in_query(SYMBOLS, table(SYMBOLS), gene_map=["LYZ"])


def test_gene_symbols_is_the_only_column_searched():
    var = table(SYMBOLS, mine=SYMBOLS[::-1])
    assert find_in_query(SYMBOLS, var, gene_symbols="mine").tolist() == [0, 1, 2, 3]


def test_second_names():
    var = pd.DataFrame({"note": list("abcd"), "mean": np.arange(4.0), "symbol": SYMBOLS}, IDS)
    assert second_names(var, var.index) == SYMBOLS
    assert second_names(var, pd.Index(SYMBOLS)) == IDS
    assert second_names(var[["note"]], var.index) == []
