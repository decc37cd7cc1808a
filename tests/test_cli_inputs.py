"""The formats that the commands read, and tables of barcodes."""

import gzip
import warnings
from pathlib import Path

import h5py
import loompy
import mudata
import numpy as np
import pandas as pd
import pytest
from commands import assert_same_markers, refused, run, table
from scipy import io, sparse

import markerboost as mb

OPTIONS = "--groupby Cluster --out out --csv-only --overwrite"
LABELLED = f"find data.h5ad --labels labels.csv {OPTIONS}"


@pytest.fixture(autouse=True)
def cells(counts, tmp_path, monkeypatch):
    """Fitted counts, and on disk their matrix and their labels apart."""
    monkeypatch.chdir(tmp_path)
    counts.obs_names = [f"AC{k}-1" for k in range(counts.n_obs)]
    counts.obs = pd.DataFrame({"Cluster": counts.obs["cell_type"].cat.codes + 8})
    counts.obs.to_csv("labels.csv", index_label="Barcode")
    type(counts)(counts.X, obs=counts.obs[[]], var=counts.var[[]]).write_h5ad("data.h5ad")
    mb.tl.allboost(counts, "Cluster")
    return counts


def features(adata):
    """As Cell Ranger lists them, with an antibody at the end. It would be the best marker."""
    names = [*adata.var_names, "CD3_TotalSeqB"]
    kinds = ["Gene Expression"] * adata.n_vars + ["Antibody Capture"]
    antibody = 500 * (adata.obs[["Cluster"]].to_numpy() == 8)
    matrix = sparse.hstack([adata.X, antibody], format="csr", dtype=np.int32)
    return pd.DataFrame({"id": [f"ID{n}" for n in names], "name": names, "type": kinds}), matrix


@pytest.mark.parametrize(("prefix", "suffix"), [("", ".gz"), ("GSM1_", ".gz"), ("", "")])
def test_10x_mtx(cells, prefix, suffix):
    genes, matrix = features(cells)
    Path("sample").mkdir()
    plain = {"header": False, "index": False, "sep": "\t"}
    genes.to_csv(f"sample/{prefix}features.tsv{suffix}", **plain)
    cells.obs_names.to_series().to_csv(f"sample/{prefix}barcodes.tsv{suffix}", **plain)
    with (gzip.open if suffix else open)(f"sample/{prefix}matrix.mtx{suffix}", "wb") as file:
        io.mmwrite(file, matrix.T)
    for path in ("sample", f"sample/{prefix}matrix.mtx{suffix}"):
        run(f"find {path} --labels labels.csv {OPTIONS}")
        assert_same_markers(cells)
    Path("sample/GSM2_matrix.mtx.gz").touch()
    assert "several matrices" in refused(f"find sample {OPTIONS}")


def test_10x_h5(cells):
    genes, matrix = features(cells)
    with h5py.File("matrix.h5", "w") as file:
        for name in ("data", "indices", "indptr"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/shape"] = matrix.shape[::-1]
        file["matrix/barcodes"] = np.array(list(cells.obs_names), "S")
        for name, column in genes.rename(columns={"type": "feature_type"}).items():
            file[f"matrix/features/{name}"] = np.array(list(column), "S")
    run(f"find matrix.h5 --labels labels.csv {OPTIONS}")
    assert_same_markers(cells)


def test_loom_with_a_factor_from_r(cells):
    values = cells.X.T.toarray()
    genes = {"Gene": cells.var_names.to_numpy(object)}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        layers = {"": values[::-1], "counts": values}
        loompy.create("a.loom", layers, genes, {"CellID": cells.obs_names.to_numpy(object)})
    levels = {name: code for code, name in enumerate("EDCBA", 8)}
    with h5py.File("a.loom", "r+") as file:
        codes = cells.obs["Cluster"].to_numpy()
        file.create_dataset("col_attrs/Cluster", data=codes, dtype=h5py.enum_dtype(levels))
    run(f"find a.loom --layer counts {OPTIONS}")
    assert_same_markers(cells)
    assert table("summary")["group"].tolist() == list("EDCBA")
    assert "no layer 'Counts'" in refused(f"find a.loom --layer Counts {OPTIONS}")


@pytest.mark.filterwarnings("ignore::FutureWarning:mudata")
def test_the_rna_of_an_h5mu(cells):
    rna = type(cells)(cells.X, obs=cells.obs[[]], var=cells.var[[]])
    protein = type(cells)(np.ones((900, 1)), obs=cells.obs[[]][::-1])
    both = mudata.MuData({"prot": protein, "RNA": rna})
    both.obs["Cluster"] = cells.obs["Cluster"]
    both.write("a.h5mu")
    run(f"find a.h5mu {OPTIONS}")
    assert_same_markers(cells)
    mudata.MuData({"prot": protein, "atac": rna}).write("b.h5mu")
    assert "'atac', 'prot'" in refused(f"find b.h5mu {OPTIONS}")


@pytest.mark.parametrize(
    "write",
    [
        lambda obs: obs[::-1].to_csv("labels.csv", index_label="Barcode"),
        lambda obs: obs.to_csv("labels.csv", quoting=2),
        lambda obs: obs.rename(index=lambda name: name[:-2]).to_csv("labels.csv", sep=";"),
        lambda obs: obs.assign(cell=obs.index).to_csv("labels.csv", sep="\t", index=False),
        lambda obs: pd.concat([obs, obs[:3]]).to_csv("labels.csv"),
        lambda obs: obs.astype(float).assign(empty=None).to_csv("labels.csv"),
        lambda obs: obs.astype(float).to_csv("labels.csv", float_format="%.2E"),
    ],
    ids=["shuffled", "from R", "no well", "barcodes last", "repeated rows", "floats", "powers"],
)
def test_barcode_tables(cells, write):
    write(cells.obs)
    assert "labels.csv" not in run(LABELLED)
    assert_same_markers(cells)
    assert table("summary")["group"].tolist() == [8, 9, 10, 11, 12]


def test_data_without_labels():
    assert "Give a table of them with --labels" in refused(f"find data.h5ad {OPTIONS}")


def test_a_table_of_some_cells(cells):
    cells.obs[100:].rename(index={"AC100-1": "other"}).to_csv("labels.csv")
    output = run(LABELLED)
    assert "101 of 900 cells are not in labels.csv" in output
    assert "1 barcodes of labels.csv are not in the data" in output
    assert (table("summary")["n_left_out"] == 101).all()


def test_covariates_and_an_embedding_from_tables(cells):
    cells.obs["load"] = np.random.default_rng(0).uniform(size=900)
    cells.obs.to_csv("labels.csv")
    cells.obs[[]].assign(**{"UMAP-1": np.arange(900), "UMAP-2": 1.5}).to_csv("projection.csv")
    run(f"{LABELLED.replace('--csv-only', '')} --covariate load --labels projection.csv")
    assert_same_markers(mb.tl.allboost(cells, "Cluster", covariates="load", copy=True))
    assert "Each point is a cell" in Path("out/report.html").read_text("utf-8")
    cells.obs.to_csv("labels.csv", sep=";", decimal=",")
    assert "Row 2 of labels.csv has '0,63" in refused(f"{LABELLED} --covariate load")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Barcode\nAC1-1\n", "a column of labels"),
        ("AC1-1,a\nAC2-1,b\n", "has no header"),
        ("Cluster\nAC1-1,a\nAC2-1,b\n", "has no header"),
        ("Barcode,Cluster\nAC1-1,a\nAC2-2,b\nAC3-2,b\n", "Only 1 of the 3 rows"),
        ("Barcode,Cluster\nAC1-1,a\nAC2-1,a\nAC1-1,b\n", "Rows 2 and 4 of labels.csv differ"),
    ],
)
def test_a_bad_barcode_table(text, message):
    Path("labels.csv").write_text(text)
    assert message in refused(LABELLED)
