"""The default filters: markers that a biologist would name, and none where there are none."""

import math
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import fitted, reasons
from numpy.testing import assert_allclose
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import markerboost as mb
from markerboost._solvers.tails import permutation_exponent

N_GENES = 600


@pytest.fixture
def random():
    return np.random.default_rng(0)


def rates_of(random, n_cells):
    """Expected counts of one cell type, from the most abundant gene down."""
    means = np.geomspace(40, 0.01, N_GENES)
    return (
        means * random.lognormal(0, 0.25, (n_cells, 1)) * random.gamma(8, 1 / 8, (n_cells, N_GENES))
    )


def cells(random, rates, labels):
    adata = ad.AnnData(sparse.csr_matrix(random.poisson(rates), dtype=np.float32))
    adata.var_names = [f"g{j}" for j in range(adata.n_vars)]
    adata.obs["cell_type"] = pd.Categorical(labels)
    adata.obs["donor"] = pd.Categorical(random.integers(8, size=adata.n_obs).astype(str))
    adata.obs["age"] = random.normal(size=adata.n_obs)
    return adata


def two_depths(random, n_deep, n_shallow, share, folds=None):
    """`folds` gives, by gene, how many times higher it is in the deep cells."""
    rates = rates_of(random, n_deep + n_shallow)
    rates[n_deep:] *= share
    for gene, fold in (folds or {}).items():
        rates[:n_deep, gene] *= fold
    return cells(random, rates, ["deep"] * n_deep + ["shallow"] * n_shallow)


def logged(adata, target_sum=1e4, base=None):
    if target_sum:
        sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


SCALES = {
    "counts": lambda adata: adata,
    "log": logged,
    "log2_cpm": lambda adata: logged(adata, 1e6, 2),
    "log_of_counts": lambda adata: logged(adata, None),
}


def statuses(adata, genes, group):
    return mb.get.genes_df(adata, genes, group)["status"].tolist()


class TestDepth:
    @pytest.mark.parametrize("scale", SCALES)
    @pytest.mark.parametrize(("n_deep", "n_shallow"), [(400, 400), (700, 40), (40, 700)])
    @pytest.mark.parametrize("share", [0.5, 0.2])
    def test_it_makes_no_markers(self, random, scale, n_deep, n_shallow, share):
        adata = SCALES[scale](two_depths(random, n_deep, n_shallow, share))
        assert fitted(adata).empty

    @pytest.mark.parametrize(
        "options",
        [
            {"direction": "both"},
            {"covariates": ["donor", "age"]},
            {"tool": mb.tl.gblinear},
            {"stepno": "cv"},
        ],
    )
    def test_nor_with_other_options(self, random, options):
        assert fitted(two_depths(random, 400, 400, 0.2), **options).empty

    def test_the_reason_names_it_and_nothing_is_stable(self, random):
        adata = two_depths(random, 400, 400, 1 / 3)
        mb.tl.allboost(adata, "cell_type")
        assert "sequencing depth" in reasons(adata)["deep"]
        mb.tl.stability(adata, n_subsamples=20)
        assert not mb.get.summary_df(adata)["n_stable"].any()

    @pytest.mark.parametrize("scale", SCALES)
    def test_real_markers_of_both_sides_stay(self, random, scale):
        adata = SCALES[scale](two_depths(random, 300, 300, 0.2, {200: 3, 210: 1 / 15}))
        markers = fitted(adata)[["group", "names"]].to_numpy().tolist()
        assert markers == [["deep", "g200"], ["shallow", "g210"]]

    @pytest.mark.parametrize("covariate", ["batch", "amount"])
    def test_depth_and_a_batch_together_make_no_marker(self, random, covariate):
        """Depth passes the gene on the log scale, and only the batch on the other."""
        deep = np.arange(1200) < 600
        batch = random.random(1200) < np.where(deep, 0.8, 0.2)
        rates = rates_of(random, 1200) * np.where(deep, 1, 0.2)[:, None]
        rates[batch, 250:255] *= 4
        adata = cells(random, rates, np.where(deep, "deep", "shallow"))
        adata.obs["batch"] = pd.Categorical(batch)
        adata.obs["amount"] = batch + random.normal(0, 0.01, 1200)
        assert len(fitted(adata))
        assert fitted(adata, covariates=covariate).empty

    @pytest.mark.parametrize("covariates", [None, ["donor", "age"]])
    def test_a_program_does_not_follow_it(self, random, covariates):
        time = random.random(800)
        rates = rates_of(random, 800) * 0.2 ** time[:, None]
        rates[:, 200] *= 6**time
        adata = cells(random, rates, ["a"] * 800)
        adata.obs["time"] = time
        mb.tl.programs(adata, "time", covariates=covariates)
        assert mb.get.marker_dict(adata, key="markerboost_programs") == {"time": ["g200"]}


class TestSpecificity:
    HOUSEKEEPING = dict.fromkeys(range(0, 60, 3), 1.7)
    SPECIFIC = dict.fromkeys([380, 390, 400], 5)

    @pytest.mark.parametrize("scale", ["counts", "log2_cpm"])
    def test_housekeeping_genes_give_way(self, random, scale):
        adata = SCALES[scale](two_depths(random, 300, 600, 1, self.HOUSEKEEPING | self.SPECIFIC))
        assert "g0" in {*fitted(adata, min_fold_change=None, stepno=100)["names"]}
        mb.tl.allboost(adata, "cell_type", stepno=100)
        assert sorted(mb.get.marker_dict(adata)["deep"]) == ["g380", "g390", "g400"]
        assert statuses(adata, "g0", "deep") == ["specificity"]

    def test_a_close_subtype_keeps_what_it_has(self, random):
        markers = fitted(two_depths(random, 300, 600, 1, self.HOUSEKEEPING), groups=["deep"])
        assert len(markers) >= 5
        assert {*markers["names"]} <= {f"g{j}" for j in self.HOUSEKEEPING}

    @pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])
    def test_n_genes_is_still_reached(self, random, tool):
        adata = two_depths(random, 300, 600, 1, self.HOUSEKEEPING | self.SPECIFIC)
        assert len(fitted(adata, tool=tool, groups=["deep"], n_genes=15)) == 15

    def test_faint_genes_give_way(self, random):
        adata = two_depths(random, 300, 600, 1, dict.fromkeys([*range(300, 312), 560], 12))
        mb.tl.allboost(adata, "cell_type", n_genes=10)
        assert "g560" not in mb.get.marker_dict(adata)["deep"]
        assert statuses(adata, "g560", "deep") in (["prominence"], ["stood in for"])

    def test_a_number_is_a_plain_threshold(self, random):
        adata = two_depths(random, 300, 300, 1, {200: 3, 210: 8, 220: 1 / 3, 230: 1 / 8})
        markers = fitted(adata, groups=["deep"], direction="both", min_fold_change=5)
        assert sorted(markers["names"]) == ["g210", "g230"]
        mb.tl.allboost(adata, "cell_type", min_fold_change=50)
        assert reasons(adata).str.contains("min_fold_change").all()

    @pytest.mark.parametrize("value", [0.5, "yes", True, np.nan])
    def test_bad_values(self, counts, value):
        with pytest.raises((TypeError, ValueError), match="min_fold_change"):
            mb.tl.allboost(counts, "cell_type", min_fold_change=value)


class TestFewCells:
    @pytest.mark.parametrize("values", [(15, 15, 15), (15, 15, 500), (15, 100, 500)])
    @pytest.mark.parametrize("covariates", [None, "donor"])
    def test_three_cells_have_their_marker(self, random, values, covariates):
        rates = rates_of(random, 2000)
        rates[:, -1] = 0.02
        rates[:3, -1] = values
        adata = cells(random, rates, ["rare"] * 3 + ["rest"] * 1997)
        markers = fitted(adata, covariates=covariates)
        assert markers[["group", "names"]].to_numpy().tolist() == [["rare", f"g{N_GENES - 1}"]]

    def test_a_gene_that_a_few_cells_lack(self, random):
        rates = rates_of(random, 1000)
        rates[:4, 50] = 0
        adata = cells(random, rates, ["rare"] * 4 + ["rest"] * 996)
        assert fitted(adata, groups=["rare"], direction="down")["names"].tolist() == ["g50"]

    @pytest.mark.parametrize("covariates", [None, "donor"])
    def test_a_few_dozen_cells_in_all(self, random, covariates):
        rates = rates_of(random, 46)
        rates[:, -1] = 0
        rates[:28, -1] = 12
        rates[-4:, -1] = 5
        adata = cells(random, rates, ["treated"] * 28 + ["control"] * 18)
        assert fitted(adata, covariates=covariates)["names"].tolist() == [f"g{N_GENES - 1}"]

    @pytest.mark.parametrize("options", [{}, {"covariates": "donor"}, {"direction": "both"}])
    def test_small_random_groups_stay_empty(self, random, options):
        rates = rates_of(random, 2000) * random.gamma(0.5, 2, (2000, N_GENES))
        labels = np.repeat(np.arange(200), np.tile([2, 3, 5, 30], 50))
        assert fitted(cells(random, rates, labels), **options)["group"].nunique() <= 10

    def test_the_exponent_is_a_logistic_regressions(self):
        values = np.array([0.0, 1.0, 2.5, 4.0])
        drawn = np.array([2, 3, 4, 1])
        everyone = np.array([400, 80, 15, 5])
        x = np.tile(values, 2)[:, None]
        y = np.repeat([1, 0], 4)
        weights = np.concatenate([drawn, everyone - drawn])
        chances = LogisticRegression(alpha=0, tol=1e-10).fit(x, y, weights).predict_proba(x)
        expected = 500 * (stats.entropy([10, 490]) - log_loss(y, chances, sample_weight=weights))
        z = math.sqrt(500) * np.corrcoef(x[:, 0].repeat(weights), y.repeat(weights))[0, 1]
        found = permutation_exponent(values[:, None], everyone[:, None], *np.c_[[z, 10, 490]])
        assert found == pytest.approx(expected, rel=1e-4)

    @pytest.mark.parametrize(("n_seen", "n_drawn", "n_both"), [(3, 3, 3), (40, 3, 3), (90, 30, 12)])
    def test_and_is_close_to_fishers_exact_test(self, n_seen, n_drawn, n_both):
        share = n_seen / 2000
        z = (n_both - n_drawn * share) / math.sqrt(
            n_drawn * (1 - n_drawn / 2000) * share * (1 - share)
        )
        table = np.array([[2000.0 - n_seen], [n_seen]])
        [found] = permutation_exponent(np.c_[[0.0, 1]], table, *np.c_[[z, n_drawn, 2000 - n_drawn]])
        exact = -stats.hypergeom.logsf(n_both - 1, 2000, n_seen, n_drawn)
        assert exact - 3 < found < exact + 0.1


class TestFoldChanges:
    @pytest.mark.parametrize("scale", ["counts", "log2_cpm"])
    def test_a_side_without_the_gene(self, random, scale):
        """The fold change is about what half of one cell with the gene would give."""
        adata = two_depths(random, 300, 300, 1, {300: 4, 301: 4})
        adata.X = adata.X.toarray()
        adata.X[300:, 300] = 0
        adata.X[301:, 301] = 0
        adata.X[300, 301] = 2
        mb.tl.allboost(SCALES[scale](adata), "cell_type", direction="both")
        up, down, one_cell, _ = mb.get.genes_df(adata, ["g300", "g301"])["logfoldchanges"]
        assert up == pytest.approx(-down)
        assert up == pytest.approx(one_cell + 1, abs=0.5)
        mb.tl.to_rank_genes_groups(adata)
        exported = sc.get.rank_genes_groups_df(adata, "deep").set_index("names")
        markers = mb.get.markers_df(adata, "deep").set_index("names")
        for table in (exported, markers):
            assert table.loc["g300", "logfoldchanges"] == pytest.approx(up)

    def test_three_cells_cannot_show_that_a_rare_gene_is_absent(self, random):
        rates = rates_of(random, 500)
        rates[:3, -1] = 0
        adata = cells(random, rates, ["rare"] * 3 + ["rest"] * 497)
        mb.tl.allboost(adata, "cell_type")
        [fold_change] = mb.get.genes_df(adata, f"g{N_GENES - 1}", "rare")["logfoldchanges"]
        assert -0.5 < fold_change < 0


class TestGenesTable:
    @pytest.fixture
    def fit(self, random):
        adata = two_depths(random, 300, 300, 0.5, {200: 8, 201: 5, 202: 8, 203: 1 / 8})
        adata.X = adata.X.toarray()
        adata.X[:, 204] = 0
        adata.X[:, 205] = np.arange(600) < 5
        mb.tl.allboost(adata, "cell_type", n_genes=1, mask_var=adata.var_names != "g202")
        return adata

    def test_each_gene_has_its_status(self, fit):
        table = mb.get.genes_df(fit, [f"g{j}" for j in range(200, 206)], "deep")
        expected = ["chosen", "stood in for", "mask_var", "direction", "constant", "min_fraction"]
        assert table["status"].tolist() == expected
        assert table["stand_in"].dropna().to_dict() == {1: "g200"}
        values = logged(fit.copy())[:, ["g200", "g201"]].X
        assert table["correlation"][1] == pytest.approx(np.corrcoef(values.T)[0, 1])
        assert {"noise", "depth"} <= {*statuses(fit, fit.var_names, "deep")}

    def test_its_numbers_are_scanpys(self, adata):
        mb.tl.gblinear(adata, "cell_type")
        table = mb.get.genes_df(adata, adata.var_names).query("pct_nz_group * pct_nz_reference > 0")
        sc.tl.rank_genes_groups(adata, "cell_type", method="t-test", pts=True)
        theirs = sc.get.rank_genes_groups_df(adata, None).astype({"group": str})
        theirs = theirs.set_index(["group", "names"]).loc[
            zip(table["group"], table["names"], strict=True)
        ]
        for column in ("logfoldchanges", "pct_nz_group", "pct_nz_reference"):
            assert_allclose(table[column], theirs[column], atol=1e-4)

    @pytest.mark.parametrize(
        "options", [{"reference": "type_0"}, {"covariates": "donor", "direction": "both"}]
    )
    def test_it_agrees_with_the_fit(self, counts, options):
        counts.obs["donor"] = pd.Categorical(np.arange(counts.n_obs) % 3)
        mb.tl.allboost(counts, "cell_type", min_fold_change=None, stepno=5, **options)
        assert_agrees(counts, "markerboost")

    def test_it_follows_renamed_groups_moved_genes_and_symbols(self, fit):
        fit.var["symbol"] = fit.var_names.str.upper()
        fit.obs["cell_type"] = fit.obs["cell_type"].cat.rename_categories({"deep": "T"})
        mb.tl.allboost(fit, "cell_type", n_genes=1)
        before = mb.get.genes_df(fit, ["G201", "g5"], gene_symbols="symbol")
        assert before["stand_in_symbol"][0] == before["stand_in"][0].upper()
        moved = fit[:, ::-1].copy()
        moved.obs["cell_type"] = moved.obs["cell_type"].cat.rename_categories({"T": "B"})
        after = mb.get.genes_df(moved, ["G201", "g5"], gene_symbols="symbol")
        pd.testing.assert_frame_equal(after, before.replace({"group": {"T": "B"}}))

    def test_empty_signatures_skipped_groups_and_programs(self, random):
        adata = cells(random, rates_of(random, 101), ["a", "b"] * 50 + ["single"])
        mb.tl.allboost(adata, "cell_type")
        assert sorted(statuses(adata, "g0", None)) == ["direction", "noise", "not fitted"]
        mb.tl.programs(adata, "age")
        table = mb.get.genes_df(adata, "g0", key="markerboost_programs")
        assert table["status"].tolist() == ["noise"]

    def test_errors(self, fit):
        with pytest.raises(KeyError, match="g200"):
            mb.get.genes_df(fit, "G200")
        with pytest.raises(ValueError, match="empty"):
            mb.get.genes_df(fit, [])
        fit.X[:, 200] = 0
        with pytest.raises(ValueError, match="stale"):
            mb.get.genes_df(fit, "g200")


def assert_agrees(adata, key):
    table = mb.get.genes_df(adata, adata.var_names, key=key)
    chosen = table.query("status == 'chosen'").groupby("group")["names"].agg(set).to_dict()
    assert chosen == {g: {*genes} for g, genes in mb.get.marker_dict(adata, key=key).items()}
    passed = table["status"].isin(["chosen", "stood in for", "outranked"])
    summary = mb.get.summary_df(adata, key=key).set_index("group")
    assert passed.groupby(table["group"]).sum().to_dict() == summary["n_candidates"].to_dict()


@pytest.mark.parametrize("key", ["markerboost", "linear"])
def test_a_fit_of_format_1_is_repeated_under_its_rules(key):
    stored = ad.read_h5ad(Path(__file__).with_name("data") / "results_1.h5ad")
    assert_agrees(stored, key)


def test_those_rules_know_nothing_of_depth(random):
    adata = two_depths(random, 400, 400, 0.2)
    mb.tl.allboost(adata, "cell_type")
    for name in ("filter_rules", "min_fold_change", "n_wanted"):
        del adata.uns["markerboost"]["params"][name]
    mb.tl.stability(adata, n_subsamples=10)
    assert mb.get.stability_df(adata, "deep")["frequency"].max() > 0.5
