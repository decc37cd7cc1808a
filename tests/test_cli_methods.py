"""Each method of the library, through its command."""

from pathlib import Path

import numpy as np
import pytest
from commands import assert_explained, assert_same_markers, refused, run, table

import markerboost as mb


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page():
    return " ".join(Path("out/report.html").read_text("utf-8").split())


def test_from_clusters_to_named_markers():
    counts = mb.datasets.simulate(900, 400, 5, n_markers=8, fold_change=40, genes_per_cell=150)
    counts.obs["cluster"] = 2 * counts.obs["cell_type"].cat.codes + np.arange(900) % 2
    counts.write_h5ad("data.h5ad")
    known = counts.var["marker_of"].dropna().rename("cell type").rename_axis("gene")
    known[known.str.startswith("type")].to_frame().assign(tissue="blood").to_csv("known.csv")
    naming = "--known-markers known.csv --tissue blood --out out"
    run(f"tree data.h5ad --groupby cluster {naming}")
    mb.tl.tree(counts, "cluster")
    assert table("merged")["merged"].tolist() == counts.obs["markerboost_tree"].tolist()
    assert table("splits")["verdict"].tolist() == mb.get.splits_df(counts)["verdict"].tolist()
    assert Path("out/tree.png").exists()

    run(f"find data.h5ad --labels out/merged.csv --groupby merged {naming} --no-figures")
    assert_same_markers(mb.tl.allboost(counts, "cell_type", copy=True))
    expected = {f"{2 * k} + {2 * k + 1}": f"type_{k}" for k in range(5)}
    for name in ("merged_names", "names"):
        best = table(name).drop_duplicates("group")
        assert dict(zip(best["group"], best["name"], strict=True)) == expected
    assert "The 10 clusters were merged into 5 groups" in page()
    assert_explained("tree.xlsx", "markers.xlsx")

    hierarchy = "--groupby lineage --groupby cluster"
    run(f"tree data.h5ad {hierarchy} --keep all --out out --overwrite --csv-only")
    assert table("merged")["merged"].tolist() == counts.obs["cluster"].tolist()
    command = "tree data.h5ad --groupby cluster --out other --tissue brain"
    assert "--tissue needs --known-markers" in refused(command)
    assert "no tissue 'brain'" in refused(f"{command} --known-markers known.csv")
