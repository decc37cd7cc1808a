"""The scale of the values, covariates that are whole numbers, and unusual names and types."""

import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata.acc import A
from helpers import assert_same_markers, fitted
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy.stats import zscore

import markerboost as mb
from markerboost._inputs.expression import take_expression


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
    "one_gene_far_from_zero": lambda x: logged(x) + 1e4 * (np.arange(x.shape[1]) == 5),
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


@pytest.mark.parametrize("base", [2, 10])
@pytest.mark.parametrize("note", [None, {"base": None}, {"base": 2}, {"base": 10}])
@pytest.mark.parametrize("layer", [None, "logs"])
@pytest.mark.parametrize("corrected", [False, True])
def test_any_base_gives_the_same_fold_changes(counts, base, note, layer, corrected):
    x = counts.X.toarray().astype(float)
    counts.X = counts.layers["logs"] = logged(x * noise(x) if corrected else x)
    expected = fitted(counts, layer=layer)
    counts.X = counts.layers["logs"] = (counts.X / np.log(base)).astype(np.float32)
    counts.uns["log1p"] = note
    found = fitted(counts, layer=layer)
    assert found["names"].tolist() == expected["names"].tolist()
    assert_allclose(found["logfoldchanges"], expected["logfoldchanges"], atol=1e-4)


def test_a_layer_takes_no_base_from_the_note_on_x(counts):
    x = counts.X.toarray().astype(float)
    counts.layers["untraceable"] = logged(x * noise(x)) * (np.arange(400) % 3 > 0)
    expected = fitted(counts, layer="untraceable")
    counts.uns["log1p"] = {"base": 2}
    assert_same_markers(fitted(counts, layer="untraceable"), expected)


@pytest.mark.parametrize("n_logged", [5, 100, 450, 800, 895])
@pytest.mark.parametrize("order", ["first", "last", "shuffled"])
def test_counts_joined_with_logs_are_refused(counts, n_logged, order):
    x = counts.X.toarray().astype(float)
    ranks = {"first": np.arange(900), "last": np.arange(900)[::-1]}
    rows = ranks.get(order, np.random.default_rng(0).permutation(900)) < n_logged
    x[rows] = logged(x[rows])
    with pytest.raises(ValueError, match=r"mixture: .* natural logarithms, and others counts"):
        params(counts, x)
    assert not params(counts, x, normalize=False)["normalize"]


TWICE = {"plain": lambda x: np.log1p(logged(x)), "normalised": lambda x: logged(logged(x))}


@pytest.mark.parametrize("name", TWICE)
def test_logarithms_of_logarithms_are_refused(counts, name):
    with pytest.raises(ValueError, match=r"logarithms of logarithms.*normalize=False"):
        params(counts, TWICE[name](counts.X.toarray()))


@pytest.mark.parametrize("n_genes", [3, 5, 8, 16, 40])
@pytest.mark.parametrize("mean", [0.5, 3, 30])
def test_logarithms_of_a_few_genes_are_taken_as_they_are(counts, n_genes, mean):
    x = np.random.default_rng(0).negative_binomial(2, 2 / (2 + mean), (900, n_genes))
    x[:, 0] += 1
    found = params(counts, logged(x))
    assert (found["scale"], found["normalize"]) == ("log", False)


@pytest.mark.parametrize("name", [*UNLOGGED, *OTHERS])
def test_the_order_of_the_cells_does_not_change_the_scale(counts, name):
    x = (UNLOGGED | OTHERS)[name](counts.X.toarray())
    order = np.random.default_rng(1).permutation(900)
    found, expected = params(counts[order], x[order]), params(counts, x)
    assert (found["scale"], found["normalize"]) == (expected["scale"], expected["normalize"])


class TestAfterScanpysTutorial:
    @pytest.fixture
    def scaled(self, adata):
        adata.raw = adata
        scaled = adata[:, ::2].copy()
        scaled.X = scaled.X.toarray()
        sc.pp.scale(scaled, max_value=10)
        return scaled

    @pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])
    def test_raw_is_fitted(self, adata, scaled, tool, caplog):
        tool(scaled, "cell_type")
        assert "using adata.raw" in caplog.text
        tool(adata, "cell_type")
        assert_same_markers(mb.get.markers_df(scaled), mb.get.markers_df(adata))
        mb.tl.stability(scaled, n_subsamples=2)
        mb.pl.dotplot(scaled, show=False)

    def test_x_can_be_asked_for(self, scaled):
        assert fitted(scaled, use_raw=False)["logfoldchanges"].isna().all()
        mb.tl.allboost(scaled, "cell_type", use_raw=False)
        assert mb.get.stability_df(mb.tl.stability(scaled, n_subsamples=2, copy=True)).size

    def test_raw_with_its_names_in_a_column(self, adata, scaled):
        var = pd.DataFrame({"_index": adata.var_names}, pd.RangeIndex(400).astype(str))
        scaled.raw = ad.AnnData(adata.X, var=var)
        for data in (adata, scaled):
            mb.tl.allboost(data, "cell_type")
        assert mb.get.markers_df(scaled)["_index"].tolist() == fitted(adata)["names"].tolist()
        assert_allclose(scaled.varm["markerboost"], adata.varm["markerboost"][::2])


@pytest.mark.parametrize("column", ["feature_name", "gene_symbols", "Symbol"])
@pytest.mark.parametrize("pattern", ["{}", "ENSG{:011d}", "ENSMUSG{:011d}.3"])
def test_symbols_are_shown_beside_ids(adata, column, pattern):
    expected = fitted(adata, mandatory_genes=["gene_7"])
    adata.var[column] = pd.Categorical(adata.var_names)
    adata.var_names = list(map(pattern.format, range(400)))
    mb.tl.allboost(adata, "cell_type", mandatory_genes=["gene_7"])
    table = mb.get.markers_df(adata)
    assert table[column].tolist() == expected["names"].tolist()
    assert table["names"].isin(adata.var_names).all()
    assert mb.get.marker_dict(adata)["type_0"][0] in adata.var_names
    assert len(mb.get.markers_df(adata[:, :20])) == len(table)
    mb.pl.coefficients(adata, groups="type_0", show=False)
    assert table[column][0] in [text.get_text() for text in plt.gcf().findobj(Text)]


def test_accessors_stand_for_names(adata):
    adata.layers["logs"] = adata.X
    adata.var["keep"] = np.arange(400) % 2 == 0
    adata.var["id"] = adata.var_names.str.upper()
    adata.obsm["pc"] = adata.X[:, :2].toarray()
    by_name = fitted(adata, layer="logs", mask_var="keep", covariates="donor")
    options = {"layer": A.layers["logs"], "mask_var": A.var["keep"], "covariates": A.obs["donor"]}
    mb.tl.allboost(adata, A.obs["cell_type"], **options)
    assert_same_markers(mb.get.markers_df(adata), by_name)
    mb.tl.stability(adata, sample_key=A.obs["donor"], n_subsamples=2)
    stored = adata.uns["markerboost"]
    assert [stored["params"]["groupby"], stored["params"]["layer"]] == ["cell_type", "logs"]
    assert stored["stability_params"]["sample_key"] == "donor"
    assert mb.get.marker_dict(adata, gene_symbols=A.var["id"])["type_0"][0].startswith("GENE")
    mb.pl.dotplot(adata, gene_symbols=A.var["id"], show=False)
    mb.tl.programs(adata, [A.obsm["pc"][:, 1]], layer=A.X)
    assert mb.get.summary_df(adata, key="markerboost_programs")["group"].tolist() == ["pc_1"]
    with pytest.raises(ValueError, match=r"column of adata\.obs"):
        mb.tl.allboost(adata, A.var["keep"])


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_threads_follow_scanpys_setting(adata, n_jobs, monkeypatch):
    monkeypatch.setattr(sc.settings, "n_jobs", n_jobs)
    assert take_expression(adata, None, False, "auto", None).matrix.n_jobs == n_jobs
    assert take_expression(adata, None, False, "auto", 2).matrix.n_jobs == 2


@pytest.mark.parametrize(
    ("values", "linear"),
    [([0, 1, 2], False), (range(1, 301), False), ([3, 8], False), (range(500, 800), True)],
)
@pytest.mark.parametrize("name", ["age", "batch"])
@pytest.mark.parametrize("dtype", [float, "Int64", object])
def test_covariates_of_whole_numbers(adata, name, values, linear, dtype):
    column = pd.Series(np.resize(values, 900), adata.obs_names)
    adata.obs[name] = column.astype(dtype)
    adata.obs["plain"] = column + 0.5 if linear else column.astype("category")
    assert_same_markers(fitted(adata, covariates=name), fitted(adata, covariates="plain"))


@pytest.mark.parametrize("values", [[101, 107, 1015, 1488], [23, 35, 61, 70], range(10, 30)])
@pytest.mark.parametrize("name", ["age", "batch"])
def test_numbers_that_could_be_codes_must_be_declared(adata, name, values):
    adata.obs[name] = np.resize(values, 900)
    with pytest.raises(ValueError, match=r"codes or a quantity.*category.*zscore"):
        fitted(adata, covariates=name)
    adata.obs[name] = zscore(adata.obs[name])
    mb.tl.allboost(adata, "cell_type", covariates=name)
    assert list(adata.uns["markerboost"]["params"]["linear_covariates"]) == [name]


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
