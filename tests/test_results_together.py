"""One object that holds every kind of result, and what users then do to it."""

import anndata as ad
import pandas as pd
import pytest

import markerboost as mb

RESPONSES = {"groupby": "condition", "within": "cell_type", "reference": "control"}


@pytest.fixture(scope="module")
def _study():
    """Genes are named by IDs, and the model that labels the cells lacks `type_1`."""
    adata = mb.datasets.simulate(
        900, 200, 4, n_markers=5, n_responses=4, conditions="paired", genes_per_cell=70
    )
    adata.var["feature_name"] = adata.var_names
    adata.var_names = [f"ENSG{number:011}" for number in range(adata.n_vars)]
    adata.obs["condition"] = adata.obs["condition"].cat.add_categories("unused")
    reference = adata[adata.obs["cell_type"] != "type_1"].copy()
    mb.tl.allboost(reference, "cell_type")
    mb.tl.annotate(adata, mb.get.model(reference))
    mb.tl.allboost(adata, "cell_type")
    mb.tl.tree(adata, "cell_type")
    mb.tl.responses(adata, **RESPONSES)
    return adata


@pytest.fixture
def study(_study):
    return _study.copy()


def test_symbols_stand_for_ids_in_lists_of_genes(study):
    symbols = mb.get.marker_dict(study, key="markerboost_tree", gene_symbols="feature_name")
    splits = mb.get.splits_df(study, n_genes=None)
    assert splits["left_genes"].tolist() == [", ".join(symbols[side]) for side in splits["left"]]
    texts = " ".join(text.get_text() for text in mb.pl.tree(study, show=False).texts)
    assert symbols["type_0"][0] in texts
    assert "ENSG" not in texts
    (markers,) = mb.get.populations_df(study)["markers"]
    planted = study.var["feature_name"][study.var["marker_of"] == "type_1"]
    assert set(markers.split(", ")) & set(planted)


def test_a_cluster_takes_the_name_of_one_that_was_dropped(study):
    before = mb.get.responses_df(study, within="type_0")
    study = study[study.obs["cell_type"] != "type_2"].copy()
    for column in ("cell_type", "markerboost_tree"):
        study.obs[column] = study.obs[column].cat.rename_categories({"type_0": "type_2"})
    after = mb.get.responses_df(study, within="type_2")
    pd.testing.assert_frame_equal(after.drop(columns="within"), before.drop(columns="within"))
    root = mb.get.splits_df(study).iloc[0]
    clusters = sorted(root["left_clusters"] + root["right_clusters"])
    assert clusters == ["type_1", "type_2", "type_2 (unused)", "type_3"]
    mb.pl.responses(study, show=False)


def test_the_order_of_categories_leaves_the_evidence_for_a_split(study):
    before = mb.get.splits_df(study)
    types = study.obs["cell_type"]
    study.obs["cell_type"] = types.cat.reorder_categories(types.cat.categories[::-1])
    mb.tl.tree(study, "cell_type")
    pd.testing.assert_frame_equal(mb.get.splits_df(study), before, rtol=1e-3)


@pytest.mark.parametrize("uns_merge", [None, "same"])
def test_joined_objects_get_a_tree_again(study, uns_merge):
    other = study[450:].copy()
    mb.tl.tree(other, "lineage")
    joined = ad.concat([study[:450], other], uns_merge=uns_merge)
    mb.tl.tree(joined, "cell_type")
    assert joined.obs["markerboost_tree"].equals(study.obs["markerboost_tree"])


def test_an_unused_condition_needs_no_choice(study):
    assert "unused" in mb.get.summary_df(study, key="markerboost_responses")["group"].tolist()
    assert "separation_ax" in mb.pl.responses(study, show=False)


def test_a_wrong_key_names_the_right_call(study):
    for call, key, message in [
        (mb.get.panel_df, "markerboost_panel", r"Run mb\.tl\.panel first"),
        (mb.get.markers_df, "markerboost_latent", r"Run mb\.tl\.autoencoder first"),
        (mb.get.markers_df, "markerboost_label", r"a result of tl\.annotate"),
        (mb.pl.responses, "markerboost", r"Run mb\.tl\.responses first"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(study, key=key)


@pytest.mark.filterwarnings("ignore:.*zarr:UserWarning")
def test_a_lazily_read_query_is_labelled(study, tmp_path):
    model = mb.get.model(study)
    ad.AnnData(study.X, obs=study.obs[["donor"]], var=study.var[[]]).write_zarr(tmp_path / "a.zarr")
    lazy = ad.experimental.read_lazy(tmp_path / "a.zarr")
    for query in (study, lazy):
        mb.tl.annotate(query, model)
    drawn = [mb.pl.labels(query, show=False) for query in (study, lazy)]
    widths = [[bar.get_width() for bar in ax.patches] for ax in drawn]
    assert widths[0] == widths[1]
    assert mb.get.populations_df(lazy).empty


def test_a_report_goes_on_past_a_tree_whose_clusters_changed(study, tmp_path):
    study.obs["cell_type"] = study.obs["donor"]
    mb.report(study, tmp_path / "report.html", figures=False)
    page = (tmp_path / "report.html").read_text()
    assert page.count("is stale") == 3
    assert "new 1" in page


def test_a_report_shows_a_tree_whose_genes_were_dropped(study, tmp_path):
    mb.report(study[:, :20].copy(), tmp_path / "report.html", figures=False)
    assert "is stale" not in (tmp_path / "report.html").read_text()
