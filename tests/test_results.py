"""Reading results, also after a save or a change to the AnnData."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import indicators
from numpy.testing import assert_allclose

import markerboost as mb

NAMES = ["CD4+/CD25 T Reg", "γδ T", "$x^$", "_a", "=1+1"]
READERS = [mb.get.markers_df, mb.get.summary_df, mb.get.path_df, mb.get.alternatives_df]


@pytest.fixture
def done(adata):
    mb.tl.allboost(adata, "cell_type")
    return adata


@pytest.mark.filterwarnings("ignore:.*zarr:UserWarning", "ignore:.*Zarr:UserWarning")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.parametrize("empty", [False, True])
def test_results_survive_a_save(adata, tmp_path, kind, empty):
    labels = adata.obs["cell_type"].cat.rename_categories(NAMES)
    adata.obs["cell_type"] = labels.array[::-1] if empty else labels
    adata.obs["time"] = np.linspace(0, 1, adata.n_obs)
    mb.tl.allboost(adata, "cell_type", noise_level=1e-4)
    mb.tl.programs(adata, "time")
    mb.tl.allboost(
        adata, "cell_type", key_added="all", reference=NAMES[1:3], covariates="donor", n_genes=3,
        mandatory_genes={NAMES[0]: ["gene_1"]}, mask_var=np.ones(400, bool), noise_level=None,
    )  # fmt: skip
    assert mb.get.markers_df(adata).empty == empty
    # Twice: what a reload gives must save again.
    loaded = adata
    for name in "ab":
        getattr(loaded, f"write_{kind}")(tmp_path / f"{name}.{kind}")
        loaded = getattr(ad, f"read_{kind}")(tmp_path / f"{name}.{kind}")
    assert list(mb.get.marker_dict(loaded)) == NAMES
    for key in ("markerboost", "markerboost_programs", "all"):
        for reader in READERS:
            pd.testing.assert_frame_equal(reader(loaded, key=key), reader(adata, key=key))
        assert_allclose(loaded.varm[key], adata.varm[key])
        mb.pl.paths(loaded, key=key, show=False)[0].figure.canvas.draw()


def test_tables_agree(done):
    markers, path = mb.get.markers_df(done), mb.get.path_df(done)
    wide = pd.DataFrame(done.varm["markerboost"], done.var_names, done.uns["markerboost"]["groups"])
    assert np.count_nonzero(wide) == len(markers) == mb.get.summary_df(done)["n_genes"].sum()
    for row in markers.itertuples():
        own = path.query("group == @row.group and names == @row.names")
        assert row.coefficient == wide.loc[row.names, row.group] == own["coefficient"].iloc[-1]
        assert row.step == own["step"].iloc[0]
        target = indicators(done.obs["cell_type"] == row.group)[:, 1]
        covariance = target @ done[:, row.names].X.toarray()[:, 0] / done.n_obs
        assert row.importance == pytest.approx(row.coefficient * covariance)
    assert path["step"].tolist() == list(range(1, 21)) * 5
    assert (markers.groupby("group")["importance"].diff().dropna() <= 0).all()
    assert mb.get.markers_df(done, ["type_3", "type_0"])["group"].unique().tolist() == [
        "type_3",
        "type_0",
    ]


def test_tables_are_copies(done):
    before = mb.get.markers_df(done)
    changed = mb.get.markers_df(done)
    changed.loc[:, ["names", "coefficient"]] = ["x", 0.0]
    pd.testing.assert_frame_equal(mb.get.markers_df(done), before)


def test_marker_dict_feeds_scanpy(pbmc):
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=True)
    genes = mb.get.marker_dict(pbmc, n_genes=2)
    assert genes["CD19+ B"] == ["CD79A", "MS4A1"]
    assert "mainplot_ax" in sc.pl.dotplot(pbmc, genes, "bulk_labels", show=False)


def test_alternatives_against_least_squares(pbmc):
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=True, n_genes=3)
    table = mb.get.alternatives_df(pbmc, "CD19+ B")
    chosen = mb.get.marker_dict(pbmc)["CD19+ B"]
    assert "CD79B" in table.query("names == 'CD79A'")["alternative"].head(2).tolist()
    assert not set(table["alternative"]) & set(chosen)
    assert (table.groupby("names")["correlation"].diff().dropna() <= 0).all()

    x = pd.DataFrame(pbmc.raw.X.toarray().astype(float), columns=pbmc.raw.var_names)
    x, y = x - x.mean(), indicators(pbmc.obs["bulk_labels"] == "CD19+ B")[:, 1]

    def explained(genes):
        return len(y) - np.linalg.lstsq(x[genes], y)[1][0]

    for row in table.itertuples():
        swapped = [row.alternative if gene == row.names else gene for gene in chosen]
        assert row.correlation == pytest.approx(x[row.names].corr(x[row.alternative]))
        assert row.strength == pytest.approx(explained([row.alternative]) / explained([row.names]))
        assert row.fit_retained == pytest.approx(explained(swapped) / explained(chosen))


def test_genes_moved_after_the_fit(done):
    done.var["symbol"] = done.var_names.str.upper()
    before = mb.get.markers_df(done, gene_symbols="symbol")
    assert before["symbol"].tolist() == before["names"].str.upper().tolist()
    pd.testing.assert_frame_equal(mb.get.markers_df(done[:, ::-1], gene_symbols="symbol"), before)
    assert mb.get.markers_df(done[:, :9])["names"].equals(before["names"])
    with pytest.raises(ValueError, match="stale"):
        mb.get.markers_df(done[:, :9], gene_symbols="symbol")


def test_renamed_clusters_are_followed(done):
    before = list(mb.get.marker_dict(done).values())
    for names in (NAMES, [f"type_{k}" for k in (1, 0, 2, 4, 3)]):
        done.obs["cell_type"] = done.obs["cell_type"].cat.rename_categories(names)
        assert mb.get.marker_dict(done) == dict(zip(names, before, strict=True))


def test_changed_labels_are_an_error(done):
    before = mb.get.marker_dict(done)
    assert mb.get.marker_dict(done[::-1]) == mb.get.marker_dict(done[500:]) == before
    swapped = done[100:].copy()
    swapped.obs["cell_type"] = swapped.obs["cell_type"].cat.rename_categories(
        {"type_0": "type_1", "type_1": "type_0"}
    )
    done.obs["cell_type"] = np.roll(done.obs["cell_type"], 1)
    for data in (done, swapped):
        with pytest.raises(ValueError, match="stale"):
            mb.get.markers_df(data)


@pytest.mark.parametrize(
    "names",
    [{"type_3": "B"}, {"type_3": "type_1"}, {"type_2": "type_1", "type_3": "type_2"}],
)
def test_one_cluster_dropped_and_others_renamed(done, names):
    before = mb.get.marker_dict(done)
    left = done[done.obs["cell_type"] != "type_1"].copy()
    left.obs["cell_type"] = left.obs["cell_type"].cat.rename_categories(names)
    after = mb.get.marker_dict(left)
    assert list(after.values()) == list(before.values())
    for old in set(before) - {"type_1"}:
        assert after[names.get(old, old)] == before[old]
    mb.pl.dotplot(left, show=False)


def test_a_subset_that_was_clustered_again_is_stale(done):
    for size in (12, 400):
        subset = done[:size].copy()
        subset.obs["cell_type"] = pd.Categorical(np.arange(size) % 3)
        with pytest.raises(ValueError, match="stale"):
            mb.get.markers_df(subset)


@pytest.mark.parametrize("uns_merge", [None, "same", "unique", "first", "only"])
@pytest.mark.parametrize("cut", [450, 600])
def test_joined_objects_are_stale_and_can_be_fitted_again(adata, uns_merge, cut):
    parts = [adata[:cut].copy(), adata[cut:].copy()]
    for part in parts:
        mb.tl.allboost(part, "cell_type")
    mb.tl.stability(parts[1], n_subsamples=2)
    joined = ad.concat(parts, merge="first", uns_merge=uns_merge)
    for data in (joined, joined[cut:]):
        with pytest.raises(ValueError, match="stale" if uns_merge else "no markerboost result"):
            mb.get.summary_df(data)
    if uns_merge == "first":  # the first's fit, with the second's stability
        with pytest.raises(ValueError, match="stale"):
            mb.get.summary_df(joined[:cut])
    mb.tl.allboost(joined, "cell_type")
    mb.tl.allboost(adata, "cell_type")
    assert mb.get.marker_dict(joined) == mb.get.marker_dict(adata)


def test_unknown_and_newer_results(adata):
    with pytest.raises(KeyError, match=r"Run mb\.tl"):
        mb.get.markers_df(adata)
    mb.tl.allboost(adata, "cell_type")
    with pytest.raises(KeyError, match="Did you mean 'markerboost'"):
        mb.get.markers_df(adata, key="markerbost")
    adata.uns["markerboost"]["format_version"] = 99
    with pytest.raises(ValueError, match="newer"):
        mb.get.markers_df(adata)
