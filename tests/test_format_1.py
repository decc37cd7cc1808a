"""Files that format 1 wrote. Every later release must open them, so they are never written anew."""

import json
from pathlib import Path

import anndata as ad
import pytest

import markerboost as mb

KEY = "markerboost_label"
DATA = Path(__file__).with_name("data")


@pytest.fixture
def stored():
    return ad.read_h5ad(DATA / "results_1.h5ad")


@pytest.mark.parametrize("key", ["markerboost", "linear"])
def test_signatures(stored, key):
    for group, genes in mb.get.marker_dict(stored, key=key).items():
        assert stored.var["marker_of"][genes[0]] == group
    assert len(mb.get.path_df(stored, key=key))
    assert "correlation" in mb.get.alternatives_df(stored, key=key)
    mb.tl.evaluate(stored, key=key)
    assert (mb.get.summary_df(stored, key=key)["f1"] > 0.6).all()


def test_checks_programs_and_panels(stored):
    assert mb.get.stability_df(stored)["stable"].any()
    assert mb.get.confusion_df(stored).to_numpy().sum() == 240
    assert mb.get.marker_dict(stored, key="markerboost_programs")["time"][0] == "gene_3"
    assert len(mb.get.panel_df(stored)) == 6
    assert len(mb.get.panel_scores_df(stored)) == 18


def test_a_panel_is_drawn_and_gives_a_model(stored):
    key = "markerboost_panel"
    table = mb.get.panel_df(stored)
    assert table["groups"].str.startswith("type_").all()
    assert mb.pl.panel(stored, show=False).lines[1].get_ydata().tolist() == list(table["macro_f1"])
    ticks = mb.pl.dotplot(stored, key=key, show=False)["mainplot_ax"].get_xticklabels()
    assert sorted(tick.get_text() for tick in ticks) == sorted(table["names"])
    assert mb.get.model(stored, key=key).genes == list(table["names"])


def test_model(stored, tmp_path):
    content = json.loads((DATA / "model_1.json").read_text())
    mb.load_model(DATA / "model_1.json").save(tmp_path / "again.json")
    for path in (DATA / "model_1.json", tmp_path / "again.json"):
        model = mb.load_model(path)
        assert (model.weights.tolist(), model.bias.tolist()) == (
            content["weights"],
            content["bias"],
        )
        labelled = mb.tl.annotate(stored, model, copy=True)
        assert labelled.obsm[KEY] == pytest.approx(stored.obsm[KEY], abs=1e-4)
        then, now = (a.obs[KEY] == a.obs["cell_type"] for a in (stored, labelled))
        assert now.sum() >= then.sum()
    fewer = mb.tl.annotate(stored[:, stored.var_names != model.genes[0]], model, copy=True).obs
    assert (fewer[KEY] == fewer["cell_type"]).mean() > 0.8
