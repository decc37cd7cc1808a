"""What every function that finds markers must do, with every kind of input."""

from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same_markers, fitted, reasons
from numpy.testing import assert_allclose, assert_array_equal

import markerboost as mb


@pytest.fixture(params=["allboost", "gblinear"])
def tool(request):
    return getattr(mb.tl, request.param)


@pytest.fixture
def fit(tool):
    return partial(fitted, tool=tool)


def with_genes(adata, **columns):
    x = np.column_stack([adata.X.toarray(), *columns.values()])
    return ad.AnnData(x, obs=adata.obs.copy(), var=pd.DataFrame(index=[*adata.var_names, *columns]))


class TestMarkers:
    def test_planted_markers_lead(self, adata, fit):
        markers = fit(adata)
        planted = adata.var["marker_of"][markers["names"]].to_numpy() == markers["group"]
        assert planted.groupby(markers["group"]).first().tolist() == [True] * 5
        assert (planted.groupby(markers["group"]).sum() >= 4).all()
        assert (markers["coefficient"] > 0).all()

    def test_b_cells(self, pbmc, fit):
        markers = fit(pbmc, "bulk_labels", use_raw=True)
        assert markers.query("group == 'CD19+ B'")["names"].iloc[0] in {"CD79A", "MS4A1"}

    @pytest.mark.parametrize("direction", ["up", "both"])
    def test_permuted_labels_give_no_markers(self, pbmc, tool, direction):
        random, sizes = np.random.default_rng(0), []
        for _ in range(20):
            pbmc.obs["shuffled"] = random.permutation(pbmc.obs["bulk_labels"].to_numpy())
            tool(pbmc, "shuffled", use_raw=True, direction=direction)
            summary = mb.get.summary_df(pbmc)
            assert summary.query("n_genes == 0")["reason"].str.contains("noise").all()
            sizes += summary["n_genes"].tolist()
        assert np.mean(np.array(sizes) == 0) >= 0.95

    def test_two_groups_each_with_a_private_gene(self, fit):
        x = np.random.default_rng(0).uniform(1, 2, (60, 5))
        x[30:, 0] = x[:30, 1] = 0
        data = ad.AnnData(x)
        data.obs["cell_type"] = np.repeat([True, False], 30)
        markers = fit(data)
        assert markers[["group", "names"]].to_numpy().tolist() == [["False", "1"], ["True", "0"]]
        assert (markers["coefficient"] > 0).all()

    def test_too_few_cells_for_the_noise_filter(self, adata, tool):
        few = adata[adata.obs.groupby("cell_type", observed=True).cumcount() < 3].copy()
        tool(few, "cell_type")
        assert reasons(few).str.contains("noise_level=None").all()

    def test_statistics_are_scanpys(self, adata, fit):
        markers = fit(adata, direction="both")
        sc.tl.rank_genes_groups(adata, "cell_type", method="t-test", pts=True)
        theirs = sc.get.rank_genes_groups_df(adata, None).astype({"group": str})
        both = markers.merge(theirs, on=["group", "names"], suffixes=("", "_scanpy"))
        assert len(both) == len(markers)
        for column in ("logfoldchanges", "pct_nz_group", "pct_nz_reference"):
            assert_allclose(both[column], both[f"{column}_scanpy"], rtol=1e-5)


class TestMatrix:
    @pytest.mark.usefixtures("small_blocks")
    def test_containers(self, adata, container, fit):
        expected, values = fit(adata), container(adata.X.toarray())
        assert_same_markers(fit(ad.AnnData(values, obs=adata.obs, var=adata.var)), expected)

    @pytest.mark.usefixtures("small_blocks")
    def test_counts_are_normalised_on_the_fly(self, counts, adata, layout, tool, fit, caplog):
        total = counts.X.sum()
        counts.X = layout(counts.X.toarray().astype(np.int32))
        mask = np.arange(adata.n_vars) % 3 > 0
        tool(counts, "cell_type", mask_var=mask)
        assert "counts per 10,000" in caplog.text
        assert counts.uns["markerboost"]["params"]["normalize"]
        assert_same_markers(mb.get.markers_df(counts), fit(adata, mask_var=mask))
        assert counts.X.sum() == total

    def test_counts_with_some_fractions(self, counts, tool):
        counts.X.data[::5] += 0.5
        tool(counts, "cell_type")
        assert counts.uns["markerboost"]["params"]["normalize"]

    def test_counts_as_they_are(self, counts, fit):
        row = fit(counts, normalize=False).iloc[0]
        values = counts[:, row["names"]].X.toarray().ravel()
        inside = (counts.obs["cell_type"] == row["group"]).to_numpy()
        ratio = values[inside].mean() / values[~inside].mean()
        assert row["logfoldchanges"] == pytest.approx(np.log2(ratio), rel=1e-5)

    def test_scaled_data(self, adata, fit):
        adata.X = adata.X.toarray() - 1
        markers = fit(adata, min_fraction=1.0)
        assert markers["group"].nunique() == 5
        assert markers[["logfoldchanges", "pct_nz_group", "pct_nz_reference"]].isna().all(axis=None)
        with pytest.raises(ValueError, match="negative"):
            fit(adata, normalize=True)

    @pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
    def test_first_bad_value_is_named(self, adata, layout, tool, value):
        x = adata.X.toarray()
        x[12, 30] = x[12, 35] = x[40, 2] = value
        adata.X = layout(x)
        with pytest.raises(ValueError, match="cell 'cell_12', gene 'gene_30'"):
            tool(adata, "cell_type")
        assert "markerboost" not in adata.uns
        assert not adata.varm

    def test_constant_and_copied_genes(self, adata, fit):
        best = fit(adata)["names"][0]
        data = with_genes(
            adata, zero=np.zeros(900), flat=np.full(900, 0.7), twin=adata[:, best].X.toarray()
        )
        markers = fit(
            data, noise_level=None, direction="both", mandatory_genes={"type_1": ["flat"]}
        )
        assert {best, "twin"} & set(markers["names"])
        idle = markers[markers["names"].isin(["zero", "flat"])]
        assert idle[["group", "names", "coefficient"]].to_numpy().tolist() == [
            ["type_1", "flat", 0]
        ]

    def test_missing_matrices(self, adata, tool):
        adata.layers["counts"] = adata.X
        for data, options, message in [
            (adata[:0], {}, "no cells"),
            (adata[:, :0], {}, "no genes"),
            (adata, {"layer": "count"}, "Did you mean 'counts'"),
            (adata, {"use_raw": True}, "raw is None"),
            (adata, {"use_raw": True, "layer": "counts"}, "not both"),
            (ad.AnnData(obs=adata.obs, layers={"counts": adata.X}), {}, "X is None.*'counts'"),
        ]:
            with pytest.raises(ValueError, match=message):
                tool(data, "cell_type", **options)

    def test_raw_and_layers(self, adata, tool, fit):
        expected = fit(adata)
        adata.raw = adata
        adata.layers["log"] = adata.X.copy()
        adata.X = adata.X[::-1]
        assert len(fit(adata)) < 3
        assert_same_markers(fit(adata, layer="log"), expected)

        few = adata[:, ::-2].copy()
        tool(few, "cell_type", use_raw=True)
        assert_same_markers(mb.get.markers_df(few), expected)
        wide = expected.pivot(index="names", columns="group", values="coefficient")
        assert_allclose(few.varm["markerboost"], wide.reindex(few.var_names).fillna(0))
        few.var["keep"] = True
        assert set(fit(few, use_raw=True, mask_var="keep")["names"]) <= set(few.var_names)

    def test_views_and_backed_files(self, adata, layout, tool, fit, tmp_path):
        adata.X = layout(adata.X.toarray())
        view = adata[:700]
        expected = fit(view.copy())
        with pytest.warns(ad.ImplicitModificationWarning):
            tool(view, "cell_type")
        assert_same_markers(mb.get.markers_df(view), expected)
        assert "markerboost" not in adata.uns

        adata[:700].copy().write_h5ad(tmp_path / "data.h5ad")
        backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
        assert_same_markers(fit(backed), expected)
        tool(backed, "cell_type")
        assert_same_markers(mb.get.markers_df(backed), expected)
        backed.file.close()


class TestGroups:
    @pytest.mark.parametrize("dtype", [int, float, str, "category", "Int64", object])
    @pytest.mark.parametrize("wanted", [[0], ["0"], 0])
    def test_label_types(self, adata, fit, dtype, wanted):
        expected = fit(adata).query("group == 'type_0'").assign(group="0")
        adata.obs["cell_type"] = adata.obs["cell_type"].cat.codes.astype(dtype)
        assert_same_markers(fit(adata, groups=wanted), expected)

    def test_missing_labels_are_left_out(self, adata, tool, fit):
        expected = fit(adata[150:])
        adata.obs.loc[adata.obs_names[:150], "cell_type"] = np.nan
        tool(adata, "cell_type")
        assert_same_markers(mb.get.markers_df(adata), expected)
        assert (mb.get.summary_df(adata)["n_left_out"] == 150).all()

    def test_unused_and_one_cell_groups(self, adata, tool):
        adata.obs["cell_type"] = adata.obs["cell_type"].cat.add_categories(["unused", "alone"])
        adata.obs.loc["cell_3", "cell_type"] = "alone"
        tool(adata, "cell_type")
        assert reasons(adata).tolist()[5:] == ["no cells", "too few cells: one"]
        assert adata.varm["markerboost"].any(axis=0).tolist() == [True] * 5 + [False] * 2

    def test_order_of_groups(self, adata, tool, fit):
        expected = fit(adata)
        tool(adata, "cell_type", groups=["type_3", "type_1"])
        assert adata.uns["markerboost"]["groups"].tolist() == ["type_3", "type_1"]
        assert_same_markers(
            mb.get.markers_df(adata), expected.query("group in ['type_1', 'type_3']")
        )

    @pytest.mark.parametrize("reference", ["type_1", ["type_1", "type_4"]])
    def test_reference(self, adata, tool, fit, reference):
        if tool is mb.tl.gblinear:
            # In a softmax over two groups, the other group would get genes too.
            fit = partial(fit, objective="binary:logistic")
        markers = fit(adata, reference=reference)
        assert "type_1" not in set(markers["group"])
        pair = adata[adata.obs["cell_type"].isin(["type_0", *np.atleast_1d(reference)])].copy()
        pair.obs["cell_type"] = np.where(pair.obs["cell_type"] == "type_0", "type_0", "z")
        assert_same_markers(markers.query("group == 'type_0'"), fit(pair, groups="type_0"), 1e-3)

    def test_errors(self, adata, tool):
        adata.obs["one"], adata.obs["time"] = "a", np.linspace(0, 1, 900)
        adata.obs["total"], adata.uns["taken"] = np.arange(900) // 2, {"mine": 1}
        for groupby, options, message in [
            ("one", {}, "only one group"),
            ("time", {}, r"tl\.programs"),
            ("total", {}, r"tl\.programs"),
            ("Cell_Type", {}, "Did you mean 'cell_type'"),
            ("cell_type", {"groups": ["TYPE_1"]}, "Did you mean 'type_1'"),
            ("cell_type", {"reference": "typ_1"}, "Did you mean 'type_1'"),
            ("cell_type", {"groups": "type_1", "reference": "type_1"}, "both"),
            ("cell_type", {"covariates": "donr"}, "Did you mean 'donor'"),
            ("cell_type", {"direction": "high"}, "direction"),
            ("cell_type", {"min_fraction": 10}, "min_fraction"),
            ("cell_type", {"noise_level": 0}, "noise_level"),
            ("cell_type", {"key_added": "a/b"}, "could not be saved"),
            ("cell_type", {"key_added": "taken"}, "did not write"),
        ]:
            with pytest.raises(ValueError, match=message):
                tool(adata, groupby, **options)
        assert not adata.varm


class TestCovariates:
    @pytest.mark.parametrize("names", [["a", "b", "c"], [0, 1, 2]])
    def test_batch_gene_is_no_marker(self, adata, fit, names):
        random = np.random.default_rng(0)
        inside = np.where(adata.obs["cell_type"] == "type_1", 0.9, 0.03) > random.random(900)
        adata.obs["batch"] = np.array(names)[np.where(inside, 1, random.choice([0, 2], 900))]
        data = with_genes(adata, batchy=inside * random.uniform(2, 3, 900))
        assert "batchy" in set(fit(data)["names"])
        markers = fit(data, covariates="batch")
        assert "batchy" not in set(markers["names"])
        assert "type_1" in set(markers["group"])

    def test_noise_within_one_batch_is_no_marker(self, fit):
        random = np.random.default_rng(0)
        batch = np.arange(6000) // 400
        data = ad.AnnData(np.log1p(random.poisson(0.3, (6000, 300)) * (batch == 0)[:, None]))
        data.obs["batch"] = pd.Categorical(batch)
        data.obs["cell_type"] = np.where(np.arange(6000) < 200, "a", "b")
        assert fit(data, covariates="batch").empty

    def test_group_in_few_batches(self, adata, fit):
        own = np.flatnonzero(adata.obs["cell_type"] == "type_0")
        adata.obs["batch"] = np.arange(900) % 3
        adata.obs.iloc[own, -1] = [1] + [0] * (len(own) - 1)
        best = fit(adata, covariates="batch", groups="type_0")["names"][0]
        assert adata.var["marker_of"][best] == "type_0"

    def test_confounded_group_and_redundant_covariates(self, adata, tool, fit):
        adata.obs["batch"] = adata.obs["cell_type"] == "type_2"
        adata.obs["copy"], adata.obs["flat"] = adata.obs["batch"] * 2.5, 0.3
        tool(adata, "cell_type", covariates=["batch", "copy", "flat"])
        assert "covariates" in reasons(adata)["type_2"]
        assert not mb.get.marker_dict(adata)["type_2"]
        assert_same_markers(mb.get.markers_df(adata), fit(adata, covariates="batch"), 1e-3)

    def test_missing_covariate(self, adata, tool):
        adata.obs.loc["cell_5", "donor"] = np.nan
        with pytest.raises(ValueError, match=r"'donor' is missing.*'cell_5'"):
            tool(adata, "cell_type", covariates="donor")


class TestGenes:
    def test_mandatory_genes(self, adata, fit):
        markers = fit(adata, mandatory_genes=["gene_3", "gene_1"], n_genes=4)
        assert (markers.groupby("group").size() == 4).all()
        given = markers.query("mandatory")
        assert sorted(given["names"]) == ["gene_1"] * 5 + ["gene_3"] * 5
        assert (given["step"] == 0).all()
        given = fit(adata, mandatory_genes={"type_2": "gene_3"}).query("mandatory")
        assert given[["group", "names"]].to_numpy().tolist() == [["type_2", "gene_3"]]

    def test_masks(self, adata, tool, fit):
        adata.var["keep"] = adata.var["marker_of"].isna()
        markers = fit(adata, mask_var="keep")
        assert adata.var["keep"][markers["names"]].all()
        assert_same_markers(fit(adata, mask_var=adata.var["keep"][::-1]), markers)
        tool(adata, "cell_type", mask_var=(adata.var["marker_of"] == "type_0").tolist())
        assert adata.varm["markerboost"].any(axis=0).tolist() == [True] + [False] * 4
        assert reasons(adata)[1:].str.startswith("no gene").all()

    @pytest.mark.filterwarnings("ignore:Variable names are not unique")
    def test_duplicate_names(self, adata, tool):
        expected = tool(adata, "cell_type", copy=True).varm["markerboost"]
        adata.var["id"] = adata.var_names
        adata.var_names = [f"g{j // 2}" for j in range(adata.n_vars)]
        tool(adata, "cell_type")
        assert_array_equal(adata.varm["markerboost"], expected)
        ids = mb.get.markers_df(adata, "type_0", gene_symbols="id")["id"]
        assert set(ids) == set(adata.var["id"][expected[:, 0] != 0])
        with pytest.raises(ValueError, match="positions 6 and 7"):
            tool(adata, "cell_type", mandatory_genes=["g3"])

    def test_errors(self, adata, tool):
        data = with_genes(adata, twin=2 * adata.X[:, 3].toarray())
        for options, message in [
            ({"mandatory_genes": ["GENE_17"]}, "Did you mean 'gene_17'"),
            ({"mandatory_genes": {"type_9": ["gene_1"]}}, "no group 'type_9'"),
            ({"mandatory_genes": ["gene_1"], "mask_var": np.arange(401) > 5}, "excludes.*'gene_1'"),
            ({"mandatory_genes": ["gene_3", "twin"]}, "'gene_3', 'twin' are collinear"),
            ({"mandatory_genes": ["gene_3", "gene_1"], "n_genes": 1}, "2 mandatory"),
            ({"mask_var": np.ones(7, bool)}, "7 entries"),
            ({"mask_var": ["gene_1"]}, "True or False"),
            ({"mask_var": np.zeros(401, bool)}, "every gene"),
        ]:
            with pytest.raises(ValueError, match=message):
                tool(data, "cell_type", **options)
