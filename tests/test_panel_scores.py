"""The scores of a panel are what its model achieves on the counts of its genes alone."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

import markerboost as mb

KEY = "markerboost_panel"


@pytest.fixture(scope="module")
def cells():
    return mb.datasets.simulate(6000, 300, 6, n_markers=4, genes_per_cell=80)


@pytest.fixture
def train(cells):
    return cells[:3000].copy()


def achieved(model, query):
    mb.tl.annotate(query, model)
    truth = query.obs["cell_type"].astype(str)
    labels = query.obs["markerboost_label"].astype(object).fillna("")
    return f1_score(truth, labels, labels=truth.unique(), average="macro")


def normalised(adata, target_sum=1e4, base=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


@pytest.mark.parametrize("n_genes", [4, 8, 32])
def test_the_reported_score_is_achieved_on_the_assay(cells, train, n_genes, tmp_path):
    train = normalised(train)
    mb.tl.panel(train, "cell_type", n_genes=n_genes)
    table = mb.get.panel_df(train)
    mb.get.model(train, key=KEY).save(tmp_path / "model.json")
    found = achieved(mb.load_model(tmp_path / "model.json"), cells[3000:, table["names"]].copy())
    assert found == pytest.approx(table["macro_f1"].iloc[-1], abs=0.04)


def test_the_score_without_a_gene_is_achieved(cells, train):
    mb.tl.panel(train, "cell_type", n_genes=7)
    table = mb.get.panel_df(train)
    model = mb.get.model(train, key=KEY)
    found = [achieved(model, cells[3000:, table["names"].drop(row)].copy()) for row in table.index]
    assert_allclose(found, table["macro_f1_without"], atol=0.05)
    assert table["macro_f1_without"].min() < table["macro_f1"].iloc[-1] - 0.05


def test_a_model_reads_the_same_counts_from_any_form(cells, train):
    mb.tl.panel(train, "cell_type", n_genes=8)
    model = mb.get.model(train, key=KEY)
    whole = cells[3000:3500].copy()
    forms = [whole[:, model.genes].copy(), whole, normalised(whole), normalised(whole, 1e6, 2)]
    for query in forms:
        mb.tl.annotate(query, model, adapt=False)
        assert_allclose(*(q.obsm["markerboost_label"] for q in (query, forms[0])), atol=1e-3)


def test_an_assay_of_another_sensitivity(cells, train):
    mb.tl.panel(train, "cell_type", n_genes=5)
    model = mb.get.model(train, key=KEY)
    query = cells[3000:4000, model.genes].copy()
    usual = achieved(model, query)
    richer = query.copy()
    richer.X = richer.X * 10
    assert achieved(model, richer) == pytest.approx(usual, abs=0.02)
    poorer = query.copy()
    poorer.X.data[:] = np.random.default_rng(0).binomial(poorer.X.data.astype(int), 0.25)
    as_they_are = mb.tl.annotate(poorer, model, adapt=False, copy=True).obs
    assert achieved(model, poorer) > 0.03 + f1_score(
        as_they_are["cell_type"], as_they_are["markerboost_label_best"], average="macro"
    )
    # One type alone is no sign of another sensitivity.
    alone = [query[rows].copy() for rows in query.obs.groupby("cell_type").indices.values()]
    for part in alone:
        mb.tl.annotate(part, model)
    labelled = ad.concat(alone).obs
    assert (
        labelled["markerboost_label_best"].astype(str) == labelled["cell_type"]
    ).mean() > usual - 0.05


def test_a_given_list_is_scored_in_its_order(cells, train):
    chosen = mb.get.panel_df(mb.tl.panel(train, "cell_type", n_genes=8, copy=True))["names"]
    plain = train.var_names[train.var[["marker_of", "lineage_marker_of"]].isna().all(axis=1)]
    given = [*plain[:3], *chosen]
    mb.tl.panel(train, "cell_type", include=given)
    table = mb.get.panel_df(train)
    assert table["names"].tolist() == given
    assert table["included"].all()
    assert table["macro_f1"][2] < 0.3
    found = achieved(mb.get.model(train, key=KEY), cells[3000:, given].copy())
    assert found == pytest.approx(table["macro_f1"].iloc[-1], abs=0.04)


def test_all_scores_tell_one_story(adata):
    mb.tl.panel(adata, "cell_type", n_genes=12)
    table = mb.get.panel_df(adata)
    by_size = mb.get.panel_scores_df(adata).groupby("n_genes")
    assert_allclose(by_size["f1"].mean(), table["macro_f1"])
    assert_allclose(by_size["f1_without"].mean(), table["macro_f1_without"])
    confusion = mb.get.confusion_df(adata, key=KEY)
    summary = mb.get.summary_df(adata, key=KEY)
    assert confusion.sum(axis=1).tolist() == summary["n_cells"].tolist()
    assert np.trace(confusion) / adata.n_obs == pytest.approx(table["accuracy"].iloc[-1])
    assert_allclose(
        summary["f1"], 2 * np.diag(confusion) / (confusion.sum() + confusion.sum(axis=1))
    )
    assert summary["f1"].mean() == pytest.approx(table["macro_f1"].iloc[-1])
    assert mb.pl.confusion(adata, key=KEY, show=False).texts


def test_a_type_that_the_panel_cannot_find_is_named(adata, caplog):
    labels = adata.obs["cell_type"].cat.add_categories("twin")
    labels.iloc[np.flatnonzero(labels == "type_0")[:30]] = "twin"
    adata.obs["cell_type"] = labels
    mb.tl.panel(adata, "cell_type", n_genes=12)
    summary = mb.get.summary_df(adata, key=KEY).set_index("group")
    assert summary.index[~summary["found"]].tolist() == ["twin"]
    assert summary["reason"]["twin"].startswith("not found")
    assert "does not find 'twin'" in caplog.text
    [line] = [line for line in mb.pl.panel(adata, show=False).lines if line.get_ydata()[-1] < 0.5]
    assert line.get_ydata()[-1] == summary["f1"]["twin"]


def test_ten_cells_among_300_000_are_scored():
    labels = np.arange(300_000) % 2
    labels[5:300_000:30_000] = 2
    rates = np.array([[30, 1, 0, 5], [1, 30, 0, 5], [1, 1, 30, 5]])
    counts = np.random.default_rng(0).poisson(rates[labels]).astype(np.float32)
    data = ad.AnnData(counts, obs={"cell_type": pd.Categorical(labels)})
    mb.tl.panel(data, "cell_type", n_genes=3)
    assert mb.get.summary_df(data, key=KEY)["f1"].min() > 0.99
    assert mb.get.confusion_df(data, key=KEY).sum(axis=1).tolist() == np.bincount(labels).tolist()


def test_scores_weigh_groups_by_their_size_and_not_by_their_sample():
    """A rare group draws many false calls from a common one, of which few cells are sampled."""
    labels = (np.arange(120_000) % 21 == 0) * 1
    rates = np.array([[2, 6, 4], [6, 2, 4]])
    counts = np.random.default_rng(0).poisson(rates[labels]).astype(np.float32)
    data = ad.AnnData(counts, obs={"cell_type": pd.Categorical(labels)})
    mb.tl.panel(data, "cell_type", n_genes=2)
    query = data[:20_000, mb.get.panel_df(data)["names"]].copy()
    found = achieved(mb.get.model(data, key=KEY), query)
    assert found < 0.85
    assert mb.get.panel_df(data)["macro_f1"].iloc[-1] == pytest.approx(found, abs=0.02)


def test_sample_key_holds_out_whole_donors():
    """Each donor has one type and a gene of its own. Types have nothing else to tell them by."""
    donors = np.arange(1200) % 12
    counts = np.random.default_rng(0).poisson(1 + 20 * np.eye(12, 40)[donors])
    data = ad.AnnData(counts, obs={"cell_type": donors % 2, "donor": donors})
    mb.tl.panel(data, "cell_type", n_genes=12)
    by_cell = mb.get.panel_df(data)
    mb.tl.panel(data, "cell_type", n_genes=12, sample_key="donor")
    by_donor = mb.get.panel_df(data)
    assert by_donor["names"].tolist() == by_cell["names"].tolist()
    assert by_donor["accuracy"].iloc[-1] < 0.6 < 0.9 < by_cell["accuracy"].iloc[-1]


@pytest.mark.parametrize("options", [{}, {"covariates": "donor", "min_per_group": 1}])
def test_a_type_of_one_donor_is_not_found_in_others(adata, options):
    alone = (adata.obs["cell_type"] != "type_4") | (adata.obs["donor"] == "donor_0")
    adata = adata[alone].copy()
    mb.tl.panel(adata, "cell_type", n_genes=12, sample_key="donor", **options)
    f1 = mb.get.summary_df(adata, key=KEY).set_index("group")["f1"]
    assert f1["type_4"] == 0
    assert f1.drop("type_4").min() > 0.7


def test_the_model_of_a_pair_knows_that_pair(adata):
    mb.tl.panel(adata, "cell_type", n_genes=4, groups="type_0", reference="type_1")
    assert mb.get.model(adata, key=KEY).groups == ["type_0", "type_1"]
    assert mb.get.confusion_df(adata, key=KEY).index.tolist() == ["type_0", "type_1"]
