"""Going back to the data after cells or genes were dropped, reordered or normalised."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose

import markerboost as mb
from markerboost._matrix import Matrix

GENES, CELLS = (np.random.default_rng(0).permutation(n) for n in (400, 900))


def drawn(data):
    """The means that a dot plot shows."""
    ax = mb.pl.dotplot(data, n_genes=1, show=False)["mainplot_ax"]
    return ax.collections[0].get_array().reshape(len(ax.get_yticks()), -1)


def best(data):
    return [genes[0] for genes in mb.get.marker_dict(data).values()]


def means(data, genes):
    return data[:, genes].to_df().groupby(data.obs["cell_type"], observed=True).mean()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[CELLS, GENES],
        lambda data: data[CELLS[:400], best(data)[::-1]],
        lambda data: data[data.obs["cell_type"] == "type_2"],
    ],
)
def test_dotplot_of_other_cells_and_genes(adata, change):
    mb.tl.allboost(adata, "cell_type", covariates="donor")
    data = change(adata)
    assert_allclose(drawn(data), means(data, best(adata)))


def test_dotplot_after_the_usual_preprocessing(counts):
    mb.tl.allboost(counts, "cell_type")
    sc.pp.normalize_total(counts)
    sc.pp.log1p(counts)
    assert_allclose(drawn(counts), means(counts, best(counts)), rtol=1e-5)
    shifted = ad.AnnData(counts.X[::-1], obs=counts.obs, var=counts.var, uns=counts.uns)
    scaled = ad.AnnData(counts.X.toarray() - 1, obs=counts.obs, var=counts.var, uns=counts.uns)
    for data in (shifted, scaled[::2]):
        with pytest.raises(ValueError, match="values of the matrix have changed"):
            mb.pl.dotplot(data)
    with pytest.raises(ValueError, match=f"stale: its genes '{best(counts)[1]}'"):
        mb.pl.dotplot(counts[:, counts.var_names != best(counts)[1]])


@pytest.mark.parametrize("mask", [None, np.arange(400) % 3 > 0, np.arange(400) % 3 == 0])
def test_genes_in_another_order(counts, layout, mask):
    counts.X = layout(counts.X.toarray())
    mb.tl.allboost(counts, "cell_type", mask_var=mask, noise_level=None)
    moved = counts[:, GENES].copy()
    for data in (counts, moved):
        mb.tl.stability(data, n_subsamples=4)
        mb.tl.evaluate(data, n_folds=2)
        mb.tl.to_rank_genes_groups(data)
        mb.tl.annotate(data, mb.get.model(data))
    for reader in (
        mb.get.markers_df,
        mb.get.summary_df,
        lambda d: mb.get.stability_df(d).sort_values(["group", "names"], ignore_index=True),
        lambda d: sc.get.rank_genes_groups_df(d, "type_1").head(20),
        lambda d: pd.DataFrame(d.obsm["markerboost_label"]),
    ):
        pd.testing.assert_frame_equal(reader(moved), reader(counts), atol=1e-3)


def test_a_mask_follows_its_genes(adata):
    mb.tl.allboost(adata, "cell_type", mask_var=np.arange(400) > 0)
    idle = np.flatnonzero(~adata.varm["markerboost"].any(axis=1))
    order = np.arange(400)
    order[idle] = idle[::-1]
    moved = adata[:, order].copy()
    inputs = mb._results.stored_inputs(moved, mb._results.read(moved, "markerboost"), 1)
    assert inputs.gene_names[~inputs.dataset.allowed].tolist() == ["gene_0"]
    del moved.uns["markerboost"]["params"]["mask_names"]
    with pytest.raises(ValueError, match="its mask"):
        mb.get.model(moved[:, GENES])


def test_a_mask_over_raw_in_another_order(adata):
    adata.raw = adata
    adata = adata[:, GENES].copy()
    adata.var["keep"] = adata.var["marker_of"].isna()
    mb.tl.allboost(adata, "cell_type", use_raw=True, mask_var="keep")
    mb.tl.stability(adata, n_subsamples=4)
    assert adata.var["keep"][mb.get.stability_df(adata)["names"]].all()


def test_the_check_reads_each_cell_once(adata, monkeypatch):
    mb.tl.allboost(adata, "cell_type", reference="type_0")
    rows, moments = [], Matrix.moments
    monkeypatch.setattr(
        Matrix, "moments", lambda *a, **k: rows.extend(a[0].rows) or moments(*a, **k)
    )
    mb._results.stored_inputs(adata, mb._results.read(adata, "markerboost"), 1)
    assert sorted(rows) == list(range(adata.n_obs))


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_cells_that_share_names(adata):
    adata.obs_names = [f"cell_{k % 450}" for k in range(900)]
    mb.tl.allboost(adata, "cell_type")
    assert mb.get.marker_dict(adata[450:]) == mb.get.marker_dict(adata)


def test_new_names_for_both_cells_and_groups(adata):
    mb.tl.allboost(adata, "cell_type")
    before = mb.get.marker_dict(adata)
    adata.obs_names += "-1"
    assert mb.get.marker_dict(adata) == before
    swap = {"type_0": "type_1", "type_1": "type_0"}
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(swap)
    with pytest.raises(ValueError, match="stale"):
        mb.get.marker_dict(adata)


def test_an_unused_category_that_was_asked_for_and_then_dropped(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.add_categories(["a", "b"])
    mb.tl.allboost(adata, "cell_type", groups=["a", "type_0"], reference=["b", "type_1"])
    moved = adata[:, GENES].copy()
    mb.tl.stability(moved, n_subsamples=2)
    assert mb.get.summary_df(moved)["group"].tolist() == ["a", "type_0"]
