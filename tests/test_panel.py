import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import markerboost as mb
from markerboost._inputs.matrix import take_matrix
from markerboost._methods.panel_scores import discriminant_calls
from markerboost._solvers.covariates import Covariates
from markerboost._solvers.design import Design
from markerboost._solvers.panel.draft import Brief, draft_panel
from markerboost._solvers.sample import Sample


def genes(adata, n_genes, groupby="cell_type", **options):
    done = mb.tl.panel(adata, groupby, n_genes=n_genes, copy=True, **options)
    return mb.get.panel_df(done)["names"].tolist()


def test_scores_weigh_groups_by_their_size_and_not_by_their_sample():
    """One gene, 2 apart. Weights that go as the root of 20 to 1 move the cut to 1 + log(20) / 4."""
    labels = (np.arange(63_000) % 21 == 0) * 1
    x = np.random.default_rng(0).normal(size=(len(labels), 3))
    x[:, 0] += 2 * labels
    data = ad.AnnData(x, obs={"cell_type": labels})
    mb.tl.panel(data, "cell_type", n_genes=1)
    # The ridge adds a tenth to the variance.
    expected = np.mean((x[:, 0] > 1 + 1.1 * np.log(20) / 4) == labels)
    assert mb.get.panel_df(data)["accuracy"][0] == pytest.approx(expected, abs=0.005)


def test_eight_groups_need_three_genes():
    """Three genes spell each group in binary. Each group also has a better gene of its own."""
    labels = np.arange(1600) % 8
    x = np.random.default_rng(0).normal(size=(1600, 60))
    x[:, :3] += 6 * (labels[:, None] >> np.arange(3) & 1)
    x[:, 3:11] += 9 * np.eye(8)[labels]
    data = ad.AnnData(x, obs={"cell_type": labels})
    mb.tl.panel(data, "cell_type", n_genes=3)
    table = mb.get.panel_df(data)
    assert set(table["names"]) == {"0", "1", "2"}
    assert_allclose(table["accuracy"], [0.25, 0.5, 1], atol=0.04)
    assert table["groups"].str.count("; ").tolist() == [7] * 3


@pytest.mark.parametrize("n_genes", [1, 7, 150])
def test_exactly_n_genes(adata, n_genes):
    chosen = genes(adata, n_genes)
    assert len(chosen) == len(set(chosen)) == n_genes


def test_tables(adata):
    mb.tl.panel(adata, "cell_type", n_genes=12)
    table, key = mb.get.panel_df(adata), "markerboost_panel"
    planted = adata.var.loc[table["names"], ["marker_of", "lineage_marker_of"]]
    assert planted.notna().any(axis=1).all()
    assert (table["gain"] > 0).all()
    assert table["macro_f1"].iloc[0] < 0.5 < 0.85 < table["macro_f1"].iloc[-1]
    scores = mb.get.panel_scores_df(adata)
    assert_allclose(scores.groupby("n_genes")["f1"].mean(), table["macro_f1"])
    for owner, served in zip(planted["marker_of"], table["groups"], strict=True):
        assert pd.isna(owner) or owner in served
    markers = mb.get.markers_df(adata, key=key)
    row = markers.iloc[0]
    detected = adata[:, row["names"]].X.toarray().ravel() > 0
    inside = (adata.obs["cell_type"] == row["group"]).to_numpy()
    assert row["pct_nz_reference"] == pytest.approx(detected[~inside].mean())
    assert np.count_nonzero(adata.varm[key]) == len(markers)
    assert mb.pl.panel(adata, show=False).lines
    assert "mainplot_ax" in mb.pl.dotplot(adata, key=key, show=False)


def test_held_out_calls_are_a_linear_discriminants():
    labels = np.arange(3000) % 3
    x = np.random.default_rng(0).normal(size=(3000, 4)) @ (np.eye(4) + 0.2) + np.eye(4)[labels]
    cells, columns = np.arange(3000), np.arange(4)
    sample = Sample.read(Design.of(take_matrix(x, "X", 1).matrix, labels=labels), cells, columns)
    means = pd.DataFrame(x).groupby(labels).mean().to_numpy()
    covariance, _ = sample.scatter(cells, columns, means)
    found = discriminant_calls(sample, cells, columns, means, covariance, np.bincount(labels))
    for size, calls in enumerate(found, 1):
        theirs = LinearDiscriminantAnalysis().fit(x[:, :size], labels).predict(x[:, :size])
        assert (calls == theirs).mean() > 0.97


@pytest.mark.parametrize("adjusted", [False, True])
def test_scatter_is_that_of_a_regressions_residuals(adjusted):
    random = np.random.default_rng(0)
    labels, batch = random.choice(3, 5000, p=[0.1, 0.3, 0.6]), random.integers(4, size=5000)
    age = random.normal(size=(5000, 1)) + labels[:, None]
    terms = np.hstack([np.eye(3)[labels], np.eye(4)[batch], age])
    x = (terms @ random.normal(size=(8, 6)) + random.normal(size=(5000, 6))) * 10.0 ** np.arange(6)
    x[:, 0] += 1e6
    covariates = Covariates.of([batch], age) if adjusted else None
    design = Design.of(take_matrix(x, "X", 1).matrix, labels=labels, covariates=covariates)
    draft = draft_panel(design, Brief(6, np.arange(0), np.ones(6, bool), ~np.eye(3, dtype=bool)))
    sample = Sample.read(design, np.arange(5000), draft.pool)
    covariance, variances = sample.scatter(np.arange(5000), draft.pool, draft.levels, draft.slopes)

    x, terms = x[:, draft.pool], terms if adjusted else terms[:, :3]
    fit = np.linalg.lstsq(terms, x, rcond=None)[0]
    assert_allclose(np.diff(draft.effects, axis=0), np.diff(fit[:3], axis=0), rtol=1e-6)
    own = [(r := (x - terms @ fit)[labels == k]).T @ r / len(r) for k in range(3)]
    assert_allclose(variances, np.diagonal(own, axis1=1, axis2=2), rtol=1e-5)
    units = np.outer(x.std(axis=0), x.std(axis=0))
    assert_allclose(covariance / units, np.mean(own, axis=0) / units, atol=1e-5)


def test_a_small_budget_for_many_groups_goes_to_shared_genes():
    """Eight genes spell 256 groups in binary, and each group has three clearer ones of its own."""
    labels = np.arange(256 * 12) % 256
    x = np.random.default_rng(0).normal(size=(len(labels), 1500))
    x[:, :8] += 8 * (labels[:, None] >> np.arange(8) & 1)
    x[:, 8 : 8 + 768] += 9 * np.tile(np.eye(256)[labels], 3)
    data = ad.AnnData(x, obs={"cell_type": labels})
    mb.tl.panel(data, "cell_type", n_genes=8)
    assert mb.get.panel_df(data)["accuracy"].iloc[-1] > 0.95


def test_one_of_many_groups_keeps_its_weak_marker():
    """Its gene differs less between all groups than those of the other groups do."""
    labels = np.arange(300 * 12) % 300
    x = np.random.default_rng(0).normal(size=(len(labels), 1500))
    x[:, 0] += 5 * (labels == 0)
    x[:, 1:1197] += 12 * np.tile(np.eye(300)[labels, 1:], 4)
    assert genes(ad.AnnData(x, obs={"cell_type": labels}), 1, groups=0) == ["0"]


def test_a_single_cell_group_counts_in_the_reference(adata):
    labels = adata.obs["cell_type"].cat.add_categories("alone")
    labels.iloc[0] = "alone"
    adata.obs["cell_type"] = labels
    mb.tl.panel(adata, "cell_type", n_genes=12)
    for row in mb.get.markers_df(adata, key="markerboost_panel").itertuples():
        detected = adata[:, row.names].X.toarray().ravel() > 0
        assert row.pct_nz_reference == pytest.approx(detected[labels != row.group].mean())


def test_folds_may_take_their_own_sums(adata, monkeypatch):
    adata.X = adata.X.toarray()
    adata.X[:, 5] += 1e4
    options = {"n_genes": 8, "covariates": "donor", "normalize": False, "copy": True}
    shared = mb.get.panel_df(mb.tl.panel(adata, "cell_type", **options))
    monkeypatch.setattr("markerboost._solvers.block_sums.MOST_BYTES", 0)
    own = mb.get.panel_df(mb.tl.panel(adata, "cell_type", **options))
    pd.testing.assert_frame_equal(own, shared)


def test_held_out_scores_do_not_leak():
    data = ad.AnnData(
        np.random.default_rng(0).normal(size=(240, 2000)), obs={"g": np.arange(240) % 2}
    )
    mb.tl.panel(data, "g", n_genes=30)
    assert_allclose(mb.get.panel_df(data)["accuracy"], 0.5, atol=0.12)


@pytest.mark.usefixtures("small_blocks")
def test_same_genes_from_any_form(adata, counts, layout):
    expected = genes(adata, 10, n_jobs=1)
    counts.X = layout(counts.X.toarray())
    labels = counts.obs["cell_type"]
    counts.obs["cell_type"] = labels.cat.reorder_categories(labels.cat.categories[::-1])
    assert genes(counts[::-1, ::-1], 10, n_jobs=3, rng=5) == expected


def test_include_exclude_and_mask(adata):
    first = genes(adata, 4)
    adata.X = adata.X.toarray()
    adata.X[:, 0] = 0
    extended = genes(adata, 9, include=["gene_0", *first[::-1]])
    assert extended[:5] == ["gene_0", *first[::-1]]
    assert genes(adata, 4, include=first) == first
    others = genes(adata, 4, exclude=first)
    assert not set(others) & set(first)
    assert genes(adata, 4, mask_var=~adata.var_names.isin(first)) == others


def test_a_copy_of_a_gene_is_wasted(adata):
    data = ad.AnnData(np.tile(adata.X.toarray(), 2), obs=adata.obs)
    assert len({int(name) % 400 for name in genes(data, 40)}) == 40


def test_groups_and_reference(adata):
    chosen = genes(adata, 4, groups="type_0", reference="type_1")
    assert set(adata.var["marker_of"][chosen]) <= {"type_0", "type_1"}


def test_confounded_groups(adata):
    adata.obs["batch"] = adata.obs["cell_type"] == "type_2"
    mb.tl.panel(adata, "cell_type", n_genes=8, covariates="batch")
    summary = mb.get.summary_df(adata, key="markerboost_panel").set_index("group")
    assert summary["reason"]["type_2"].startswith("confounded")
    assert "type_2" not in set(adata.var["marker_of"][mb.get.panel_df(adata)["names"]])
    adata.obs["sample"] = adata.obs["cell_type"].astype(str) + adata.obs["donor"].astype(str)
    with pytest.raises(ValueError, match="confounded"):
        mb.tl.panel(adata, "cell_type", n_genes=8, covariates="sample")


def test_covariates(adata):
    random = np.random.default_rng(0)
    adata.obs["batch"] = np.where(adata.obs["cell_type"] == "type_1", 0.97, 0.01) > random.random(
        900
    )
    adata.X = adata.X.toarray()
    adata.X[:, 0] = adata.obs["batch"] * 4 + random.random(900)
    assert "gene_0" in genes(adata, 5)
    assert "gene_0" not in genes(adata, 5, covariates="batch")


def test_tiny_and_unused_groups_and_missing_labels(adata, tmp_path):
    labels = adata.obs["cell_type"].cat.add_categories(["one", "two/2", "unused"])
    labels.iloc[:20] = ["one", "two/2", "two/2"] + [np.nan] * 17
    adata.obs["cell_type"] = labels
    mb.tl.panel(adata, "cell_type", n_genes=8)
    adata.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(mb.get.panel_df(loaded), mb.get.panel_df(adata))
    assert mb.get.model(loaded, key="markerboost_panel").groups[-1] == "two/2"


def test_errors(adata):
    few = adata[:, np.argsort(-adata.X.getnnz(axis=0))[:6]].copy()
    few.X = few.X.toarray() * [1, 1, 1, 1, 0, 0]
    for data, options, message in [
        (adata, {"n_genes": 401}, "only 400 genes are usable"),
        (few, {"n_genes": 5}, "only 4 genes are usable"),
        (adata, {"n_genes": 0}, "n_genes"),
        (adata, {"n_genes": 1, "include": ["gene_1", "gene_2"]}, "include alone"),
        (adata, {"n_genes": 3, "include": ["gene_1"], "exclude": ["gene_1"]}, "barred"),
        (adata, {"n_genes": 3, "exclude": ["Gene_1"]}, "Did you mean 'gene_1'"),
    ]:
        with pytest.raises(ValueError, match=message):
            mb.tl.panel(data, "cell_type", **options)
        assert not data.varm
