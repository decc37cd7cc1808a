import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from matplotlib.collections import PathCollection
from matplotlib.text import Text
from numpy.testing import assert_allclose

import markerboost as mb

# zarr has no settled format for the structured arrays of scanpy's layout.
saves_zarr = pytest.mark.filterwarnings(
    "ignore:.*does not have a Zarr V3 specification",
    "ignore:Writing zarr v2 data",
    "ignore:Consolidated metadata",
)


def ranking(adata, group=None, **options):
    return sc.get.rank_genes_groups_df(adata, group, **options)


def reloads(adata, folder):
    adata.write_h5ad(folder / "a.h5ad")
    adata.write_zarr(folder / "a.zarr")
    return anndata.read_h5ad(folder / "a.h5ad"), anndata.read_zarr(folder / "a.zarr")


@pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])
@pytest.mark.parametrize("reference", ["rest", "type_0"])
def test_signature_first_then_as_scanpy(counts, adata, tool, reference):
    tool(counts, "cell_type", reference=reference)
    mb.tl.to_rank_genes_groups(counts)
    sc.tl.rank_genes_groups(adata, "cell_type", reference=reference, method="t-test")
    assert counts.uns["rank_genes_groups"]["params"]["reference"] == reference
    for group, markers in mb.get.markers_df(counts).groupby("group"):
        ours, n = ranking(counts, group), len(markers)
        assert sorted(ours["names"]) == sorted(counts.var_names)
        assert ours["names"][:n].tolist() == markers["names"].tolist()
        assert_allclose(ours["scores"][:n], markers["importance"], rtol=1e-6)
        assert not ours["scores"][n:].any()
        assert ours[["pvals", "pvals_adj"]].isna().all(axis=None)
        theirs = ranking(adata, group).set_index("names").loc[ours["names"]]
        found, expected = (table["logfoldchanges"].to_numpy() for table in (ours, theirs))
        # Where one side lacks a gene, scanpy's number is that of its pseudocount.
        absent = np.abs(expected) > 20
        assert_allclose(found[~absent], expected[~absent], atol=1e-3)
        assert (np.sign(found) == np.sign(expected))[absent].all()
        assert np.abs(found).max() < 15
        assert np.diff(theirs["scores"][n:]).max() < 1e-4


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("", {}),
        ("", {"gene_symbols": "symbol"}),
        ("_dotplot", {}),
        ("_dotplot", {"values_to_plot": "logfoldchanges", "min_logfoldchange": 1}),
        ("_dotplot", {"gene_symbols": "symbol"}),
        ("_matrixplot", {}),
        ("_matrixplot", {"values_to_plot": "scores"}),
        ("_heatmap", {"show_gene_labels": True}),
        ("_stacked_violin", {}),
        ("_tracksplot", {}),
        ("_violin", {"groups": "type_0"}),
    ],
)
# The violin plot warns in this way on any ranking.
@pytest.mark.filterwarnings("ignore:set_ticklabels")
def test_scanpys_plots(adata, suffix, options):
    adata.var["symbol"] = adata.var_names.str.upper()
    sc.pp.pca(adata, n_comps=5)
    sc.tl.dendrogram(adata, "cell_type")
    mb.tl.allboost(adata, "cell_type")
    mb.tl.to_rank_genes_groups(adata)
    getattr(sc.pl, f"rank_genes_groups{suffix}")(adata, n_genes=2, show=False, **options)
    best = mb.get.marker_dict(adata, n_genes=2, gene_symbols=options.get("gene_symbols"))
    assert set(best["type_0"]) <= {text.get_text() for text in plt.gcf().findobj(Text)}


@pytest.mark.filterwarnings("ignore:set_ticklabels")
def test_scanpys_violins_after_a_fit_against_several_groups(adata):
    mb.tl.allboost(adata, "cell_type", reference=["type_3", "type_4"])
    mb.tl.to_rank_genes_groups(adata)
    (ax,) = sc.pl.rank_genes_groups_violin(adata, groups="type_0", n_genes=1, show=False)
    # The strip plot has a point for each cell, of the group and of the rest.
    points = [len(drawn.get_offsets()) for drawn in ax.findobj(PathCollection)]
    size = (adata.obs["cell_type"] == "type_0").sum()
    assert points == [size, adata.n_obs - size]


def test_raw_scaled_and_masked_genes(pbmc):
    del pbmc.uns["rank_genes_groups"]
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=False)
    mb.tl.to_rank_genes_groups(pbmc)
    assert ranking(pbmc)["logfoldchanges"].isna().all()
    few = pbmc[:, :50].copy()
    mask = np.arange(pbmc.n_vars) % 2 == 0
    mb.tl.allboost(few, "bulk_labels", use_raw=True, mask_var=mask)
    mb.tl.to_rank_genes_groups(few)
    names = ranking(few, "Dendritic")["names"]
    assert len(names) == pbmc.n_vars
    assert names[:50].isin(pbmc.var_names[mask]).all()
    assert few.uns["rank_genes_groups"]["params"]["use_raw"]


def test_down_ranks_lower_genes_first(adata):
    mb.tl.allboost(adata, "cell_type", direction="down")
    mb.tl.to_rank_genes_groups(adata)
    assert (ranking(adata, "type_0")["logfoldchanges"][:30] < 0).all()


def test_empty_signatures_and_unfitted_groups(adata):
    labels = np.random.default_rng(0).choice(["a", "b"], adata.n_obs).astype(object)
    labels[:3] = "one", None, None
    adata.obs["noise"] = pd.Categorical(labels, ["a", "b", "one", "unused"])
    mb.tl.allboost(adata, "noise", noise_level=1e-9)
    mb.tl.to_rank_genes_groups(adata)
    assert set(ranking(adata)["group"]) == {"a", "b"}
    assert not ranking(adata)["scores"].any()
    with pytest.raises(ValueError, match="'one' had too few cells"):
        mb.tl.to_rank_genes_groups(adata, groups=["a", "one"])


@saves_zarr
def test_odd_names_save(adata, tmp_path):
    mb.tl.allboost(adata, "cell_type", reference=["type_3", "type_4"])
    names = ["CD4+/CD25 T Reg", "γδ T", "$x$", "_a", "=1+1"]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(names)
    mb.tl.to_rank_genes_groups(adata)
    assert ranking(adata)["group"].unique().tolist() == names[:3]
    for again in reloads(adata, tmp_path):
        pd.testing.assert_frame_equal(ranking(again), ranking(adata), check_dtype=False)
        mb.tl.to_rank_genes_groups(again, groups="γδ T")
        assert again.uns["rank_genes_groups"]["names"].dtype.names == ("γδ T",)


@saves_zarr
@pytest.mark.parametrize(("prefix", "n_fit"), [("", 1000), ("γδ/cluster ", 855)])
def test_a_thousand_groups_save_or_are_refused(prefix, n_fit, tmp_path):
    names = [f"{prefix}{k:03}" for k in range(1000)]
    adata = anndata.AnnData(np.random.default_rng(0).random((2000, 4)))
    adata.obs["group"] = pd.Categorical(names * 2)
    mb.tl.allboost(adata, "group", stepno=1)
    if n_fit < 1000:
        with pytest.raises(ValueError, match=f"could not be saved.* {n_fit} fit"):
            mb.tl.to_rank_genes_groups(adata)
        assert "rank_genes_groups" not in adata.uns
    mb.tl.to_rank_genes_groups(adata, groups=names[:n_fit])
    for again in reloads(adata, tmp_path):
        assert list(again.uns["rank_genes_groups"]["names"].dtype.names) == names[:n_fit]


def test_nothing_is_lost_unasked(adata):
    mb.tl.allboost(adata, "cell_type")
    assert "rank_genes_groups" in mb.tl.to_rank_genes_groups(adata, copy=True).uns
    assert "rank_genes_groups" not in adata.uns
    mb.tl.to_rank_genes_groups(adata)
    sc.tl.rank_genes_groups(adata, "cell_type", method="t-test")
    with pytest.raises(ValueError, match="overwrite=True"):
        mb.tl.to_rank_genes_groups(adata)
    assert ranking(adata)["pvals"].notna().all()
    with pytest.raises(ValueError, match="other than a ranking"):
        mb.tl.to_rank_genes_groups(adata, key_added="markerboost", overwrite=True)
    mb.tl.to_rank_genes_groups(adata, overwrite=True)
    assert ranking(adata)["pvals"].isna().all()


def test_refusals(adata):
    mb.tl.allboost(adata, "cell_type")
    with pytest.raises(ValueError, match="without '/'"):
        mb.tl.to_rank_genes_groups(adata, key_added="a/b")
    with pytest.raises(ValueError, match="stale"):
        mb.tl.to_rank_genes_groups(adata[:, 1:].copy())
    adata.obs["score"] = np.linspace(0, 1, adata.n_obs)
    mb.tl.programs(adata, "score")
    with pytest.raises(ValueError, match="needs groups"):
        mb.tl.to_rank_genes_groups(adata, key="markerboost_programs")
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories({"type_0": ""})
    with pytest.raises(ValueError, match="group named ''"):
        mb.tl.to_rank_genes_groups(adata)
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    mb.tl.allboost(adata, "donor")
    with pytest.raises(ValueError, match="positions 0 and 1"):
        mb.tl.to_rank_genes_groups(adata)
    assert "rank_genes_groups" not in adata.uns
