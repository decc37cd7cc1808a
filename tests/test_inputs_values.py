"""The scale of the values, covariates that are whole numbers, and unusual names and types."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same_markers, fitted
from numpy.testing import assert_allclose

import markerboost as mb


def to_sum(x, total):
    return total * x / x.sum(axis=1, keepdims=True)


def logged(x):
    return np.log1p(to_sum(x, 1e4))


def noise(x):
    return np.random.default_rng(0).uniform(0.7, 1, x.shape)


def params(data, x, **options):
    data = ad.AnnData(x.astype(np.float32), obs=data.obs)
    return mb.tl.allboost(data, "cell_type", copy=True, **options).uns["markerboost"]["params"]


@pytest.mark.parametrize("total", [1, 50, None, 1e6])
def test_normalised_counts_give_what_counts_give(counts, layout, total):
    other = counts.copy()
    sc.pp.normalize_total(other, target_sum=total)
    other.X = layout(other.X.toarray())
    assert_same_markers(fitted(other), fitted(counts), 1e-4)
    model = mb.get.model(mb.tl.allboost(counts, "cell_type", copy=True))
    for cells in (slice(None), [3]):
        a, b = (mb.tl.annotate(d[cells], model, copy=True).obsm for d in (other, counts))
        assert_allclose(a["markerboost_label"], b["markerboost_label"], atol=1e-4)


UNLOGGED = {
    "some_genes": lambda x: to_sum(x, 50)[:, ::3],
    "rounded": lambda x: to_sum(x, 50).round(3),
    "small": lambda x: x * 1e-4,
    "corrected": lambda x: x * noise(x),
    "shared_out": lambda x: x.clip(0, 20) * np.where(noise(x) < 0.75, 0.9, 1),
    "empty_cells_first": lambda x: to_sum(x, 50) * (np.arange(900) > 30)[:, None],
}
OTHERS = {
    "some_genes": lambda x: logged(x)[:, ::3],
    "rounded": lambda x: logged(x).round(1),
    "small": lambda x: logged(x) * 1e-4,
    "far_from_zero": lambda x: logged(x) + 1e4,
    "of_shares": lambda x: np.log1p(to_sum(x, 1)),
    "base_2": lambda x: np.log2(1 + x),
    "square_roots": np.sqrt,
    "unit_variance": lambda x: logged(x) / (logged(x).std(axis=0) + 1e-9),
    "genes_rescaled": lambda x: logged(x) * np.geomspace(1e-3, 1e3, x.shape[1]),
    "normalised_again": lambda x: to_sum(np.log1p(to_sum(x, 300)), 150),
    "detected": lambda x: x > 0,
}


@pytest.mark.parametrize("name", UNLOGGED)
def test_values_in_proportion_to_counts_are_normalised(counts, name):
    x = UNLOGGED[name](counts.X.toarray())
    assert params(counts, x)["normalize"]
    assert params(counts, x, normalize=False)["scale"] == "linear"


@pytest.mark.parametrize("name", OTHERS)
def test_other_values_are_not(counts, name):
    assert not params(counts, OTHERS[name](counts.X.toarray()))["normalize"]


def test_a_stored_fit_keeps_its_reading_of_the_values(counts):
    sc.pp.normalize_total(counts, target_sum=1e6)
    mb.tl.allboost(counts, "cell_type", normalize=False)
    counts.uns["markerboost"]["params"]["normalize_auto"] = True
    assert mb.get.model(counts).scale.kind == "linear"


@pytest.mark.parametrize(
    ("note", "base"),
    [(None, None), (True, None), ({}, None), ({"base": np.nan}, None), ({"base": []}, None),
     ({"base": "None"}, None), ({"base": np.array([2])}, 2), ({"base": "2"}, 2)],
)  # fmt: skip
def test_notes_on_the_logarithm(adata, note, base):
    adata.uns["log1p"] = {"base": base}
    expected = fitted(adata)
    adata.uns["log1p"] = note
    assert_same_markers(fitted(adata), expected)


@pytest.mark.parametrize("base", [1, "two", [2, 10]])
def test_impossible_bases(adata, base):
    adata.uns["log1p"] = {"base": base}
    with pytest.raises(ValueError, match="number above 1"):
        fitted(adata)


@pytest.mark.parametrize(
    ("name", "values", "linear"),
    [
        ("batch", [0, 1, 2], False),
        ("patient", [101, 107, 1015, 1488], False),
        ("sample", range(1, 301), False),
        ("stage", [2, 4, 8], False),
        ("age_group", [1, 2, 3], False),
        ("age", [23, 35, 61, 70], True),
        ("Donor_Age", [23, 35, 61, 70], True),
        ("n_genes_by_counts", range(1, 30), True),
        ("nFeature_RNA", range(10, 30), True),
        ("depth", range(500, 800), True),
    ],
)
@pytest.mark.parametrize("dtype", [float, "Int64", object])
def test_covariates_of_whole_numbers(adata, name, values, linear, dtype):
    column = pd.Series(np.resize(values, 900), adata.obs_names)
    adata.obs[name] = column.astype(dtype)
    adata.obs["plain"] = column + 0.5 if linear else column.astype("category")
    assert_same_markers(fitted(adata, covariates=name), fitted(adata, covariates="plain"))


def test_a_stored_fit_keeps_its_reading_of_a_covariate(adata):
    ages = np.resize([23, 35, 61], 900)
    adata.obs["age"] = pd.Categorical(ages)
    mb.tl.allboost(adata, "cell_type", covariates="age")
    adata.obs["age"] = ages
    mb.get.model(adata)
    del adata.uns["markerboost"]["params"]["linear_covariates"]
    mb.get.model(adata)


@pytest.mark.filterwarnings("ignore:.*names are not unique", "ignore:.*[Ii]ndex")
@pytest.mark.parametrize(
    "names",
    [pd.RangeIndex(400), pd.Index([np.nan, *map(str, range(1, 400))]),
     pd.CategoricalIndex(list(map(str, range(400)))), pd.RangeIndex(400).astype("string")],
)  # fmt: skip
def test_names_that_are_not_plain_text(adata, names):
    expected = fitted(adata, mandatory_genes=["gene_7"])
    adata.var["id"] = adata.var_names
    adata.var.index, adata.obs.index = names, pd.RangeIndex(900)
    mb.tl.allboost(adata, "cell_type", mandatory_genes=["7"], mask_var=np.ones(400, bool))
    assert mb.get.markers_df(adata, gene_symbols="id")["id"].tolist() == expected["names"].tolist()
    mb.tl.annotate(adata, mb.get.model(adata))
    stored = adata.uns["markerboost"]
    assert {*map(type, stored["markers"]["names"]), *map(type, stored["labelling"]["cells"])} == {
        str
    }


@pytest.mark.parametrize("dtype", [np.float16, object, ">f8", "Float64"])
def test_data_frames_and_unusual_types(adata, dtype):
    x, y = adata.X.toarray().astype(np.float16).astype(float), np.arange(900.0)
    frame = pd.DataFrame(x).astype(dtype) if dtype == "Float64" else x.astype(dtype)
    assert_allclose(mb.allboost(frame, y), mb.allboost(x, y))


def test_missing_values_of_pandas(adata):
    frame = pd.DataFrame(adata.X[:, :3].toarray(), adata.obs_names).astype("Float64")
    frame.iloc[4, 1] = pd.NA
    with pytest.raises(ValueError, match="NaN at row 4, column 1"):
        mb.allboost(frame, np.arange(900))
    adata.obsm["own"] = frame
    mb.tl.programs(adata, "own")
    summary = mb.get.summary_df(adata, key="markerboost_programs")
    assert summary["n_left_out"].tolist() == [0, 1, 0]


def test_targets_of_one_name(adata):
    adata.obsm["pc"], adata.obs["pc_1"] = adata.X[:, :2].toarray(), 1.0
    with pytest.raises(ValueError, match="named 'pc_1'"):
        mb.tl.programs(adata, ["pc", "pc_1"])


@pytest.mark.parametrize("key", ["_index", "zarr.json", "a" * 300, "", ".a", "a\\b"])
def test_keys_that_files_cannot_hold(adata, key):
    with pytest.raises(ValueError, match="could not be saved"):
        mb.tl.allboost(adata, "cell_type", key_added=key)


def test_symbols_never_replace_a_column(adata):
    adata.var["group"] = adata.var_names
    mb.tl.allboost(adata, "cell_type")
    with pytest.raises(ValueError, match="column 'group' of its own"):
        mb.get.markers_df(adata, gene_symbols="group")


def test_an_anndata_is_no_array(adata):
    with pytest.raises(TypeError, match=r"such as adata\.X"):
        mb.allboost(adata, np.arange(900))
