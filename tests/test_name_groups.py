import anndata as ad
import numpy as np
import pandas as pd
import pytest

import markerboost as mb

MARKERS = {
    "B": ["MS4A1", "CD79A", "CD19"],
    "T": ["CD3D", "CD3E", "IL7R"],
    "NK": ["GNLY", "NKG7", "KLRD1"],
    "Mono": ["LYZ", "CD14", "S100A8"],
}
KNOWN = MARKERS | {"NK": [*MARKERS["NK"], "CD3D-"], "Neuron": ["SNAP25", "RBFOX3", "G0"]}
LONG = pd.DataFrame(
    [
        (name, gene.rstrip("-"), "negative" if gene.endswith("-") else "positive")
        for name, genes in KNOWN.items()
        for gene in genes
    ],
    columns=["Cell type", "Gene", "Direction"],
)
JOINED = pd.DataFrame({"Label": list(KNOWN), "Markers": [", ".join(g) for g in KNOWN.values()]})
SCTYPE = pd.DataFrame(
    {
        "tissueType": None,
        "cellName": list(KNOWN),
        "geneSymbolmore1": [",".join(genes[:3]) for genes in KNOWN.values()],
        "geneSymbolmore2": [None, None, "CD3D", None, None],
    }
)


@pytest.fixture(scope="module")
def _blood():
    """Clusters 0 to 3 are the types of MARKERS, and no list describes cluster 4."""
    random = np.random.default_rng(0)
    genes = [gene for genes in MARKERS.values() for gene in genes] + [f"G{k}" for k in range(200)]
    cluster = np.arange(500) % 5
    rates = np.tile(np.where(np.arange(212) < 16, 0.1, 1.0), (500, 1))
    rates[cluster[:, None] == np.arange(212) // 3] = 4
    rates[:, 12] = 0.1
    adata = ad.AnnData(random.poisson(rates).astype(np.float32), var=pd.DataFrame(index=genes))
    adata.obs["cluster"] = pd.Categorical(cluster)
    mb.tl.allboost(adata, "cluster")
    return adata


@pytest.fixture
def blood(_blood):
    return _blood.copy()


def named(adata, known, **options):
    key = options.get("key", "markerboost")
    return mb.get.names_df(mb.tl.name_groups(adata, known, copy=True, **options), key=key)


def test_groups_get_their_names_or_none(blood):
    table = named(blood, KNOWN).set_index("group")
    assert table["name"].fillna("none").tolist() == [*MARKERS, "none"]
    assert set(table.loc["2", "genes_for"].split(", ")) == set(KNOWN["NK"])
    assert table.loc["4", "score"] < 0.2 < table["score"][:4].min()
    assert "group_names" not in blood.uns["markerboost"]


def test_wrong_and_negative_markers_count_against_a_name(blood):
    known = {
        "pure": MARKERS["T"],
        "mixed": [*MARKERS["T"], "LYZ"],
        "denied": {"positive": MARKERS["T"][:2], "negative": ["IL7R"]},
        "only absent": {"positive": "G5", "negative": [*MARKERS["B"], *MARKERS["NK"]]},
    }
    table = named(blood, known).query("group == '1'")
    assert table["name"].tolist() == ["pure", "mixed", "denied"]
    assert table["genes_against"].tolist() == ["", "LYZ", "IL7R-"]
    assert named(blood, known).query("group == '3'")["name"].dropna().tolist() in ([], ["mixed"])


def test_random_labels_get_no_name(blood):
    blood.obs["cluster"] = np.random.default_rng(0).permutation(blood.obs["cluster"])
    mb.tl.allboost(blood, "cluster")
    assert named(blood, KNOWN)["name"].isna().all()


def test_every_layout_gives_the_same_names(blood, tmp_path):
    LONG.to_csv(tmp_path / "long.tsv", sep="\t", index=False)
    JOINED.to_csv(tmp_path / "joined.csv")
    SCTYPE.to_excel(tmp_path / "sctype.xlsx", index=False)
    lists = pd.DataFrame({"cell_type": list(KNOWN), "genes": list(KNOWN.values())})
    lists.to_csv(tmp_path / "lists.csv", sep=";", index=False, encoding="utf-8-sig")
    weights = LONG.assign(Direction=np.where(LONG["Direction"] == "positive", 0.5, -1))
    weights.columns = ["source", "target", "weight"]
    lower = {name: " ".join(genes * 2).lower() for name, genes in KNOWN.items()}
    raised = JOINED.replace("-", "\N{SUPERSCRIPT MINUS}", regex=True)
    dashes = LONG.replace({"positive": "+", "negative": "\N{EN DASH}"})
    expected = named(blood, KNOWN)
    tables = [
        LONG,
        JOINED,
        JOINED.set_index("Label"),
        SCTYPE,
        lists,
        weights,
        lower,
        raised,
        dashes,
    ]
    for known in [*tables, *tmp_path.iterdir(), str(tmp_path / "long.tsv")]:
        pd.testing.assert_frame_equal(named(blood, known), expected)


def test_a_name_that_is_typed_in_several_ways_is_one_list(blood):
    typed = pd.DataFrame({"cell type": ["T cell", "t Cell", "T cell."], "gene": MARKERS["T"][:3]})
    expected = named(blood, {"T cell": MARKERS["T"][:3]})
    pd.testing.assert_frame_equal(named(blood, typed), expected)


def test_tissues_keep_their_lists_apart(blood):
    genes = [MARKERS["B"], MARKERS["Mono"], MARKERS["T"]]
    known = pd.DataFrame({"organ": ["Blood", "Gut", "Gut"], "label": list("aab"), "genes": genes})
    found = named(blood, known).dropna()
    assert found[["group", "name", "tissue"]].agg("".join, axis=1).tolist() == [
        "0aBlood",
        "1bGut",
        "3aGut",
    ]
    assert named(blood, known, tissue="blood").dropna()["group"].tolist() == ["0"]
    with pytest.raises(ValueError, match="Did you mean 'Blood'"):
        named(blood, known, tissue="blod")


def test_symbols_are_found_beside_ids(blood):
    expected = named(blood, KNOWN)
    blood.var["feature_name"] = blood.var_names
    blood.var_names = [f"ENSG{k:011}" for k in range(blood.n_vars)]
    mb.tl.allboost(blood, "cluster")
    pd.testing.assert_frame_equal(named(blood, KNOWN), expected)


def test_the_merged_labels_of_a_tree_are_named(blood):
    blood.obs["halves"] = pd.Categorical(np.arange(blood.n_obs) % 10)
    mb.tl.tree(blood, "halves", keep="all")
    names = named(blood, KNOWN, key="markerboost_tree").set_index("group")["name"]
    assert names[["0", "5", "3"]].tolist() == ["B", "B", "Mono"]
    assert len(names) == 10


def test_names_survive_saving_and_follow_renamed_groups(blood, tmp_path):
    mb.tl.name_groups(blood, KNOWN)
    blood.write_h5ad(tmp_path / "named.h5ad")
    again = ad.read_h5ad(tmp_path / "named.h5ad")
    pd.testing.assert_frame_equal(mb.get.names_df(again), mb.get.names_df(blood))
    again.obs["cluster"] = again.obs["cluster"].cat.rename_categories({0: "b"})
    assert mb.get.names_df(again, "b")["name"].tolist() == ["B"]


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({}, "no positive marker"),
        ({"B": ["ENSG1"]}, "None of the known markers"),
        ({"B": {"sure": ["CD19"]}}, "Expected 'positive'"),
        (pd.DataFrame(MARKERS), "which column of known holds the cell types"),
        (pd.DataFrame({"label": ["B", None], "gene": ["CD19", "LYZ"]}), "Row 1 .* no cell type"),
        (LONG.replace("negative", "maybe"), "row 9 of known, not 'maybe'"),
    ],
)
def test_bad_tables_name_the_cause(blood, known, message):
    with pytest.raises(ValueError, match=message):
        mb.tl.name_groups(blood, known)
    with pytest.raises(ValueError, match=r"Run mb\.tl\.name_groups first"):
        mb.get.names_df(blood)
