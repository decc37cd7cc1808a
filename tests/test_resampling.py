"""Stability, held-out scores and cross-validated stopping."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import factor_data, fitted, indicators, reasons
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import metrics

import markerboost as mb
from markerboost._methods.evaluation import score, tally
from markerboost._methods.rare import rare_genes
from markerboost._methods.splits import folds, half_samples
from markerboost.tl import _evaluate

TOOLS = pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])


def random(seed=0):
    return np.random.default_rng(seed)


def codes(adata):
    return adata.obs["cell_type"].cat.codes.to_numpy().astype(int)


def order(adata):
    return pd.util.hash_array(adata.obs_names.to_numpy(object)).argsort()


class TestSplits:
    def test_halves_are_complementary_and_stratified(self):
        labels = np.repeat([0, 1, 2, -1], [301, 100, 8, 9])
        split = half_samples(np.arange(len(labels)), labels, None, 40, random())
        halves = split.subsets[:, split.blocks[labels >= 0]]
        assert (halves[::2] ^ halves[1::2]).all()
        assert len(np.unique(halves, axis=0)) > 35
        sizes = halves @ np.eye(3)[labels[labels >= 0]]
        assert np.abs(sizes - [150.5, 50, 4]).max() <= 0.5

    @pytest.mark.parametrize("n_units", [2, 7, 8, 90])
    def test_units_stay_whole(self, n_units):
        units, labels = np.arange(900) % n_units, random().integers(3, size=900)
        split = half_samples(np.arange(len(labels)), labels, units, 20, random())
        assert pd.Series(split.blocks).groupby(units).nunique().max() == 1
        halves = split.subsets[:, split.blocks[:n_units]]
        assert not (halves[::2] & halves[1::2]).any()
        assert np.abs(halves.sum(axis=1) - n_units // 2).max() <= (n_units > 32) * 2
        split = folds(np.arange(900), labels, units, 5, random())
        assert pd.Series(split.blocks).groupby(units).nunique().max() == 1
        assert len(split.subsets) == len(set(split.blocks)) == min(5, n_units)


class TestStabilityOnArrays:
    @pytest.mark.parametrize(
        "options",
        [{}, {"stepno": 90}, {"center": False, "independent": False},
         {"mandatory_features": np.array([40, 3]), "mandatory_ridge": 0.2}],
    )  # fmt: skip
    @pytest.mark.parametrize("n_bytes", [2**30, 2**19])
    def test_equals_plain_refits(self, layout, options, n_bytes, set_memory):
        set_memory(n_bytes)
        x, y = factor_data(0, p=500)
        x[:, 1] += 1e6 * options.get("center", True)
        x[1:, 7] = 0  # missing from every other half
        result = mb.stability_selection(layout(x), y + 3, n_subsamples=10, rng=4, **options)
        split = half_samples(np.arange(len(x)), np.zeros(len(x), int), None, 10, random(4))
        betas = np.array(
            [mb.allboost(x[own], y[own] + 3, **options).T for own in split.subsets[:, split.blocks]]
        )
        assert_array_equal(result.frequency, (betas != 0).mean(axis=0))
        assert_array_equal(result.stable_support, result.frequency >= 0.7)
        chosen = np.ma.masked_equal(betas, 0)
        assert_allclose(result.coefficient_mean, chosen.mean(axis=0).filled(np.nan), atol=1e-8)
        assert_allclose(result.coefficient_sd, chosen.std(axis=0).filled(np.nan), atol=1e-8)
        agreement = (1 + abs(np.sign(chosen).mean(axis=0))) / 2
        assert_allclose(result.sign_agreement, agreement.filled(np.nan))

    def test_false_picks_stay_under_the_bound_on_noise(self):
        picks, bounds = [], []
        for seed in range(6):
            x, y = random(seed).normal(size=(200, 200)), random(seed + 50).normal(size=(200, 5))
            result = mb.stability_selection(x, y, n_subsamples=50)
            picks += result.stable_support.sum(axis=0).tolist()
            bounds += result.expected_false_positives.tolist()
        assert np.mean(picks) < np.mean(bounds) < 4

    def test_false_picks_stay_under_the_bound_with_donor_effects(self):
        donors, by_cell, by_donor, bounds = np.arange(400) // 50, [], [], []
        for seed in range(15):
            x = random(seed).normal(size=(8, 300))[donors] + random(seed + 50).normal(
                size=(400, 300)
            )
            by_cell.append(
                mb.stability_selection(x, donors < 4, n_subsamples=20).stable_support.sum()
            )
            result = mb.stability_selection(x, donors < 4, n_subsamples=50, units=donors)
            by_donor.append(result.stable_support.sum())
            bounds.append(result.expected_false_positives[0])
        assert np.mean(by_donor) < np.mean(bounds) < np.mean(by_cell)

    @pytest.mark.parametrize(
        ("options", "why"),
        [({"threshold": 0.5}, "above 0.5"), ({"n_subsamples": 7}, "even"),
         ({"units": np.arange(240) % 3}, "4 independent units")],
    )  # fmt: skip
    def test_no_bound_outside_its_conditions(self, options, why):
        result = mb.stability_selection(*factor_data(0), **{"n_subsamples": 6, **options})
        assert np.isnan(result.expected_false_positives).all()
        assert all(why in note for note in result.notes)

    def test_correlated_genes_share_the_votes(self):
        y = random().normal(size=400)
        x = y[:, None] + random(1).normal(size=(400, 300))
        result = mb.stability_selection(x, y, stepno=2)
        assert not result.stable_support.any()
        assert "correlated genes share the votes" in result.notes[0]

    @pytest.mark.parametrize("units", [[1, 2], ["a"] * 240, [None, "a", "b"] * 80])
    def test_bad_units(self, units):
        with pytest.raises(ValueError, match="units"):
            mb.stability_selection(*factor_data(0), units=units)


class TestStability:
    @TOOLS
    @pytest.mark.parametrize(
        "options",
        [{}, {"covariates": ["donor", "depth"], "n_genes": 3, "direction": "both"},
         {"reference": "type_1", "groups": ["type_3", "type_0"],
          "mandatory_genes": {"type_0": ["gene_3"]},
          "mask_var": np.arange(400) % 4 > 0}],
    )  # fmt: skip
    def test_equals_plain_refits(self, counts, tool, options):
        counts.obs["depth"] = np.log(counts.X.sum(axis=1).A1)
        tool(counts, "cell_type", **options)
        mb.tl.stability(counts, n_subsamples=4, rng=3)
        split = half_samples(order(counts), codes(counts), None, 4, random(3))
        plain = pd.concat(
            mb.get.markers_df(tool(counts[own], "cell_type", copy=True, **options))
            for own in split.subsets[:, split.blocks]
        ).groupby(["group", "names"])["coefficient"]
        table = (
            mb.get.stability_df(counts)
            .query("frequency > 0")
            .set_index(["group", "names"])
            .sort_index()
        )
        assert table["frequency"].to_dict() == (plain.size() / 4).to_dict()
        assert_allclose(table["coefficient_mean"], plain.mean(), atol=1e-3)

    @pytest.mark.parametrize("direction", ["up", "down", "both"])
    @pytest.mark.parametrize("sample_key", [None, "donor"])
    def test_leaving_out_rare_genes_changes_nothing(self, direction, sample_key, monkeypatch):
        data = mb.datasets.simulate(600, 4000, 4, genes_per_cell=150, n_donors=6)
        mb.tl.allboost(data, "cell_type", direction=direction, mandatory_genes=["gene_3999"])
        seen = []
        monkeypatch.setattr(
            "markerboost._methods.stability.rare_genes",
            lambda *given: None if seen else seen.append(rare_genes(*given)) or seen[0],
        )
        short, full = (mb.tl.stability(data, sample_key=sample_key, copy=True) for _ in range(2))
        assert seen[0].genes.sum() > 2000
        for reader in (mb.get.stability_df, mb.get.summary_df):
            pd.testing.assert_frame_equal(reader(short), reader(full))

    @pytest.mark.parametrize("direction", ["up", "down", "both"])
    @pytest.mark.parametrize("sample_key", [None, "donor"])
    def test_genes_that_are_rare_in_every_half(self, direction, sample_key):
        """Most genes are here. They are not read, but still count towards the noise level."""
        data = mb.datasets.simulate(600, 4000, 4, genes_per_cell=150, n_donors=6)
        options = {"direction": direction, "mandatory_genes": ["gene_3999"]}
        mb.tl.allboost(data, "cell_type", **options)
        mb.tl.stability(data, sample_key=sample_key, n_subsamples=10, rng=3)
        units = sample_key and data.obs[sample_key].cat.codes.to_numpy()
        split = half_samples(order(data), codes(data), units, 10, random(3))
        plain = pd.concat(fitted(data[own], **options) for own in split.subsets[:, split.blocks])
        table = mb.get.stability_df(data).query("frequency > 0").set_index(["group", "names"])
        assert (
            table["frequency"].to_dict()
            == (plain.groupby(["group", "names"]).size() / 10).to_dict()
        )

    @pytest.mark.parametrize("n_bytes", [10**6, 2 * 10**7])
    def test_blocks_share_their_passes(self, adata, n_bytes, set_memory):
        adata.X = adata.X.toarray()
        adata.X[:, 5] += 1e4
        mb.tl.allboost(adata, "cell_type", covariates="donor", normalize=False)
        expected = mb.get.stability_df(mb.tl.stability(adata, n_subsamples=6, copy=True))
        set_memory(n_bytes)
        adata.X = sparse.csc_matrix(adata.X)
        mb.tl.stability(adata, n_subsamples=6)
        pd.testing.assert_frame_equal(mb.get.stability_df(adata), expected)

    def test_tables(self, adata):
        mb.tl.allboost(adata, "cell_type")
        mb.tl.stability(adata, n_subsamples=20)
        markers, table = mb.get.markers_df(adata), mb.get.stability_df(adata)
        assert markers.groupby("group")["frequency"].first().tolist() == [1] * 5
        assert markers["frequency"].notna().all()
        assert len(markers) == table["in_signature"].sum() < len(table)
        summary = mb.get.summary_df(adata)
        assert summary["n_stable"].tolist() == table.groupby("group")["stable"].sum().tolist()
        assert summary["expected_false_positives"].between(0, 1).all()
        mb.tl.allboost(adata, "cell_type", stepno=5)
        assert "frequency" not in mb.get.markers_df(adata)

    @TOOLS
    def test_a_gene_of_one_donor(self, tool):
        donors, inside = np.arange(1600) % 8, np.arange(1600) < 400
        x = random().poisson(0.3, (1600, 60)).astype(float)
        x[:, 0] += random(1).poisson(1.0, 1600) * inside
        x[:, 1] = 9 * inside * (donors == 2)
        data = ad.AnnData(np.log1p(x), obs={"group": np.where(inside, "a", "b"), "donor": donors})
        tool(data, "group", min_fraction=0.05)
        mb.tl.stability(data, n_subsamples=20)
        assert mb.get.stability_df(data, "a").set_index("names")["stable"][["0", "1"]].all()
        mb.tl.stability(data, n_subsamples=20, sample_key="donor")
        table = mb.get.stability_df(data, "a").set_index("names").loc[["0", "1"]]
        assert table["frequency"].tolist() == [1, 0.5]
        assert table[["n_samples_higher", "n_samples"]].to_numpy().tolist() == [[8, 8], [1, 8]]

    def test_depth_makes_no_gene_higher_in_a_donor(self):
        deep = np.arange(6400) % 2 == 0
        x = random().poisson(np.where(deep, 4.0, 0.4)[:, None], (6400, 100)).astype(float)
        data = ad.AnnData(x, obs={"group": deep, "donor": np.arange(6400) // 160})
        mb.tl.allboost(data, "group", groups=[True], noise_level=None)
        mb.tl.stability(data, n_subsamples=2, sample_key="donor")
        table = mb.get.markers_df(data)
        assert (table["n_samples"] == 40).all()
        assert 15 < table["n_samples_higher"].mean() < 28

    @pytest.mark.parametrize("tool", ["stability", "evaluate", "panel"])
    def test_a_measurement_is_no_sample_key(self, counts, tool):
        counts.obs["n_counts"] = counts.X.sum(axis=1).A1 + random().random(900)
        mb.tl.allboost(counts, "cell_type")
        options = {"groupby": "cell_type", "n_genes": 5} if tool == "panel" else {}
        with pytest.raises(ValueError, match=r"n_counts.*continuous"):
            getattr(mb.tl, tool)(counts, sample_key="n_counts", **options)

    @TOOLS
    def test_a_group_that_most_donors_lack(self, adata, tool):
        adata.obs.loc[adata.obs["cell_type"] == "type_1", "donor"] = "donor_0"
        tool(adata, "cell_type", covariates="donor")
        mb.tl.stability(adata, sample_key="donor", n_subsamples=6)
        summary = mb.get.summary_df(adata).set_index("group")
        assert "lack the group" in summary["stability_note"]["type_1"]
        assert summary["expected_false_positives"].isna().tolist() == [
            False,
            True,
            False,
            False,
            False,
        ]
        assert (summary["n_stable"].drop("type_1") > 0).all()
        mb.tl.evaluate(adata, sample_key="donor")
        assert mb.get.summary_df(adata)["recall"][1] == 0

    def test_programs(self, adata):
        adata.obs["time"] = adata.X[:, 3].toarray().ravel() + random().normal(size=900)
        mb.tl.programs(adata, "time", key_added="markerboost")
        mb.tl.stability(adata, n_subsamples=10, sample_key="donor")
        assert mb.get.stability_df(adata).query("stable")["names"].tolist() == ["gene_3"]
        with pytest.raises(ValueError, match="needs groups"):
            mb.tl.evaluate(adata)
        adata.obs["time"] *= -1
        with pytest.raises(ValueError, match="targets have changed"):
            mb.tl.stability(adata)


@pytest.mark.parametrize("check", [mb.tl.stability, mb.tl.evaluate])
class TestBoth:
    @TOOLS
    @pytest.mark.usefixtures("small_blocks")
    def test_same_rng_same_result(self, adata, tool, check):
        tool(adata, "cell_type", n_genes=4)
        options = {"n_subsamples": 6} if check is mb.tl.stability else {}
        a, b = (check(adata, copy=True, n_jobs=n_jobs, **options) for n_jobs in (1, 3))
        for reader in (mb.get.markers_df, mb.get.summary_df):
            pd.testing.assert_frame_equal(reader(a), reader(b), check_exact=True)
        assert len(mb.get.summary_df(a).columns) > len(mb.get.summary_df(adata).columns)

    def test_after_a_save_a_rename_and_normalising(self, counts, check, tmp_path):
        mb.tl.allboost(counts, "cell_type", reference=["type_1"], mandatory_genes=["gene_3"])
        expected = mb.get.summary_df(check(counts, copy=True)).select_dtypes("number")
        counts.write_h5ad(tmp_path / "a.h5ad")
        loaded = ad.read_h5ad(tmp_path / "a.h5ad")
        loaded.obs["cell_type"] = loaded.obs["cell_type"].cat.rename_categories(lambda n: f"a/{n}")
        sc.pp.normalize_total(loaded, target_sum=1e4)
        sc.pp.log1p(loaded)
        check(loaded)
        loaded.write_h5ad(tmp_path / "b.h5ad")
        summary = mb.get.summary_df(ad.read_h5ad(tmp_path / "b.h5ad"))
        assert summary["group"][0] == "a/type_0"
        pd.testing.assert_frame_equal(summary.select_dtypes("number"), expected, rtol=1e-3)

    def test_stale_data(self, adata, check):
        mb.tl.allboost(adata, "cell_type")
        changed = adata.copy()
        changed.X = changed.X * 2
        for data in (changed, adata[:, :-1], adata[1:]):
            with pytest.raises(ValueError, match="stale"):
                check(data)

    @TOOLS
    def test_empty_signatures(self, adata, tool, check):
        adata.obs["cell_type"] = adata.obs["cell_type"].array[::-1].add_categories("unused")
        tool(adata, "cell_type", noise_level=1e-6)
        check(adata)
        summary = mb.get.summary_df(adata)
        if check is mb.tl.stability:
            assert summary["stability_note"][:5].str.contains("find no gene").all()
        else:
            assert_allclose(summary["auroc"], [0.5] * 5 + [np.nan])


class TestEvaluate:
    def test_scores_are_scikit_learns(self):
        labels = random().integers(4, size=300)
        values = (random(1).normal(size=(300, 4)) + np.eye(4)[labels]).round(1)
        ours, predicted = score([tally(labels, values)]), values.argmax(axis=1)
        assert_allclose(
            ours[:3], metrics.precision_recall_fscore_support(labels, predicted, average=None)[:3]
        )
        assert_allclose(ours.auroc, metrics.roc_auc_score(np.eye(4)[labels], values, average=None))
        assert_array_equal(ours.confusion, metrics.confusion_matrix(labels, predicted))

    @TOOLS
    def test_it_names_clusters_that_cannot_be_told_apart(self, adata, tool):
        labels = adata.obs["cell_type"].astype(str)
        largest = labels.value_counts().index[0]
        adata.obs["cell_type"] = labels.mask(
            (labels == largest) & (np.arange(900) % 2 == 0), "twin"
        )
        tool(adata, "cell_type")
        mb.tl.evaluate(adata)
        summary = mb.get.summary_df(adata).set_index("group")
        assert summary.query("confused_with != ''")["confused_with"].to_dict() == {
            largest: "twin",
            "twin": largest,
        }
        assert (summary["f1"].drop([largest, "twin"]) > 0.8).all()
        confusion = mb.get.confusion_df(adata)
        assert confusion.sum(axis=1).to_dict() == summary["n_cells"].to_dict()

    @pytest.mark.parametrize("stepno", [20, "cv"])
    def test_groups_only_picks_what_is_reported(self, adata, stepno):
        tables = []
        for groups in (None, ["type_0"]):
            mb.tl.allboost(adata, "cell_type", groups=groups, stepno=stepno)
            mb.tl.evaluate(adata)
            tables.append(mb.get.summary_df(adata)[:1])
        pd.testing.assert_frame_equal(*tables)

    @TOOLS
    def test_nothing_leaks(self, tool):
        # With many more genes than cells, genes chosen once on all cells would score near 0.9.
        data = ad.AnnData(
            sparse.random_array((200, 3000), density=0.4, format="csr", random_state=0)
        )
        data.obs["group"] = pd.Categorical(np.arange(200) % 2)
        tool(data, "group", noise_level=None)
        mb.tl.evaluate(data)
        assert_allclose(mb.get.summary_df(data)[["f1", "auroc"]], 0.5, atol=0.12)

    @pytest.mark.parametrize(
        ("tool", "stop"), [(mb.tl.allboost, "stepno"), (mb.tl.gblinear, "alpha")]
    )
    def test_each_fold_stops_by_its_training_cells(self, adata, tool, stop, monkeypatch):
        tool(adata, "cell_type", **{stop: "cv"})
        chosen, scores = [], _evaluate.held_out_scores
        monkeypatch.setattr(
            _evaluate, "held_out_scores", lambda *given: chosen.append(given[2]) or scores(*given)
        )
        mb.tl.evaluate(adata, n_folds=2)
        generator = random()
        split = folds(order(adata), codes(adata), None, 2, generator)
        for fold, train in enumerate(split.blocks != [[0], [1]]):
            plain = tool(adata[train], "cell_type", copy=True, rng=generator, **{stop: "cv"})
            assert_array_equal(chosen[0][fold], plain.varm["markerboost"].any(axis=1))


class TestCrossValidation:
    def test_steps_follow_the_one_standard_error_rule(self, adata):
        adata.X = adata.X.toarray()
        plain = {"direction": "both", "min_fraction": 0, "noise_level": None, "nu": 0.5}
        mb.tl.allboost(adata, "cell_type", stepno="cv", groups="type_0", **plain)
        inside, split = codes(adata) == 0, folds(order(adata), codes(adata), None, 5, random())
        errors = np.empty((5, 161))
        for k, row in enumerate(errors):
            test = split.blocks == k
            y = indicators(inside[~test])[:, 1]
            history = mb.allboost(adata.X[~test], y, stepno=160, nu=0.5, return_history=True)[1]
            path = np.pad(history.beta_path[0], ((1, 0), (0, 0)))
            row[:] = np.var(indicators(inside[test])[:, 1] - path @ adata.X[test].T, axis=1)
        means = errors.mean(axis=0)
        expected = np.argmax(means <= means.min() + errors[:, means.argmin()].std(ddof=1) / 5**0.5)
        assert mb.get.path_df(adata)["step"].max() == expected
        fixed = mb.tl.allboost(
            adata, "cell_type", stepno=expected, groups="type_0", copy=True, **plain
        )
        assert_allclose(adata.varm["markerboost"], fixed.varm["markerboost"])

    def test_the_range_extends_and_then_reports(self, adata):
        mb.tl.allboost(adata, "cell_type", stepno="cv", nu=0.03, csf=1.0)
        assert mb.get.path_df(adata).groupby("group")["step"].max().min() > 40
        assert (reasons(adata) == "").all()
        mb.tl.allboost(adata, "cell_type", stepno="cv", nu=0.001, csf=1.0)
        assert reasons(adata).str.contains("still falling after 640").all()

    @pytest.mark.parametrize(
        ("tool", "stop"), [(mb.tl.allboost, "stepno"), (mb.tl.gblinear, "alpha")]
    )
    def test_signal_and_noise(self, adata, tool, stop):
        tool(adata, "cell_type", **{stop: "cv"})
        for group, genes in mb.get.marker_dict(adata).items():
            assert adata.var["marker_of"][genes[0]] == group
        mb.tl.stability(adata, n_subsamples=4)
        assert (mb.get.summary_df(adata)["n_stable"] > 0).all()

        adata.obs["cell_type"] = random(1).permutation(adata.obs["cell_type"])
        tool(adata, "cell_type", noise_level=None, **{stop: "cv"})
        empty = (reasons(adata) == "cross-validation prefers no genes").to_numpy()
        assert empty.sum() >= 4
        assert not adata.varm["markerboost"][:, empty].any()
        with pytest.raises(ValueError, match="not both"):
            tool(adata, "cell_type", n_genes=3, **{stop: "cv"})
