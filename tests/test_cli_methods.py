"""Each method of the library, through its command."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import assert_explained, assert_same_markers, refused, run, table
from numpy.testing import assert_allclose

import markerboost as mb


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def distinct():
    """Types with clear gaps between them."""
    return mb.datasets.simulate(1800, 400, 5, n_markers=8, fold_change=40, genes_per_cell=150)


@pytest.fixture
def treated():
    adata = mb.datasets.simulate(1500, 300, 3, genes_per_cell=120, conditions="paired")
    adata.write_h5ad("data.h5ad")
    return adata


def page():
    return " ".join(Path("out/report.html").read_text("utf-8").split())


def test_from_clusters_to_named_markers(distinct):
    distinct.obs["cluster"] = 2 * distinct.obs["cell_type"].cat.codes + np.arange(1800) % 2
    distinct.write_h5ad("data.h5ad")
    known = distinct.var["marker_of"].dropna().rename("cell type").rename_axis("gene")
    known[known.str.startswith("type")].to_frame().assign(tissue="blood").to_csv("known.csv")
    naming = "--known-markers known.csv --tissue blood --out out"
    run(f"tree data.h5ad --groupby cluster {naming}")
    mb.tl.tree(distinct, "cluster")
    assert table("merged")["merged"].tolist() == distinct.obs["markerboost_tree"].tolist()
    assert table("splits")["verdict"].tolist() == mb.get.splits_df(distinct)["verdict"].tolist()
    assert Path("out/tree.png").exists()

    run(f"find data.h5ad --labels out/merged.csv --groupby merged {naming} --no-figures")
    assert_same_markers(mb.tl.allboost(distinct, "cell_type", copy=True))
    expected = {f"{2 * k} + {2 * k + 1}": f"type_{k}" for k in range(5)}
    for name in ("merged_names", "names"):
        best = table(name).drop_duplicates("group")
        assert dict(zip(best["group"], best["name"], strict=True)) == expected
    assert "The 10 clusters were merged into 5 groups" in page()
    assert_explained("tree.xlsx", "markers.xlsx")

    hierarchy = "--groupby lineage --groupby cluster"
    run(f"tree data.h5ad {hierarchy} --keep all --out out --overwrite --csv-only")
    assert table("merged")["merged"].tolist() == distinct.obs["cluster"].tolist()
    command = "tree data.h5ad --groupby cluster --out other --tissue brain"
    assert "--tissue needs --known-markers" in refused(command)
    assert "no tissue 'brain'" in refused(f"{command} --known-markers known.csv")


def test_clusters_that_all_merge_get_no_names(counts):
    counts.obs["cluster"] = np.arange(900) % 3
    counts.write_h5ad("data.h5ad")
    Path("known.csv").write_text("type,gene\nA,gene_1")
    output = run("tree data.h5ad --groupby cluster --known-markers known.csv --out out --csv-only")
    assert "All clusters were merged" in output
    assert set(table("merged")["merged"]) == {"0 + 1 + 2"}


def test_markers_that_hold_across_donors_and_conditions(treated):
    options = "--sample-key donor --conserved-across condition"
    run(f"find data.h5ad --groupby cell_type {options} --out out --no-figures")
    mb.tl.allboost(treated, "cell_type", sample_key="donor", conserved_across="condition")
    assert_same_markers(treated)
    assert "Seen in the group: treated" in page()
    assert "within every level of condition" in page()
    assert_explained("markers.xlsx")


def test_responses(treated):
    command = "responses data.h5ad --within cell_type --out out --overwrite"
    run(f"{command} --groupby condition --reference control --sample-key donor --n-genes 4")
    keywords = {"within": "cell_type", "reference": "control", "sample_key": "donor", "n_genes": 4}
    mb.tl.responses(treated, "condition", **keywords)
    expected = mb.get.responses_df(treated)
    pd.testing.assert_frame_equal(table("responses"), expected, check_dtype=False)
    shared = expected.query("shared and effect > 0")["names"]
    higher = page().partition("Higher in most types")[2].partition("<br>")[0]
    assert set(re.findall(r"gene_\d+", higher)) == set(shared) != set()
    assert "No donors were named" not in page()
    assert Path("out/responses.png").exists()
    assert_explained("responses.xlsx")

    run(f"{command} --groupby donor --reference donor_0 --no-figures")
    assert page().count("against donor_0</h3>") == 3
    assert "No donors were named" in page()
    assert "Did you mean 'control'" in refused(f"{command} --groupby condition --reference Control")


def test_a_panel_within_limits(counts):
    counts.write_h5ad("data.h5ad")
    Path("prefer.txt").write_text("\n".join(counts.var_names[::2]))
    command = "panel data.h5ad --groupby cell_type --out out --overwrite --no-figures"
    limits = "--max-share 0.04 --min-per-group 1 --min-fraction 0.2 --sample-key donor"
    run(f"{command} --n-genes 8 {limits} --prefer prefer.txt")
    keywords = {"max_share": 0.04, "min_per_group": 1, "min_fraction": 0.2, "sample_key": "donor"}
    mb.tl.panel(counts, "cell_type", n_genes=8, prefer=counts.var_names[::2], **keywords)
    expected = mb.get.panel_df(counts)
    assert table("panel")["names"].tolist() == expected["names"].tolist()
    assert_allclose(table("panel")["macro_f1"], expected["macro_f1"], 1e-6)
    assert "limited to 4% of any group" in page()
    assert "cross-validation over donors" in page()

    Path("given.txt").write_text("gene_1\nabsent\ngene_2")
    given = "--include given.txt --skip-unknown-genes"
    run(f"{command} {given}")
    assert table("panel")["names"].tolist() == ["gene_1", "gene_2"]
    assert "A given panel of 2 genes was assessed" in page()
    run(f"{command} {given} --n-genes 5")
    assert len(table("panel")) == 4
    assert "pass --n-genes 5." in refused(f"{command} {given} --n-genes 2")
    assert "Give --n-genes" in refused(command)


def test_labels_through_a_gene_map(counts):
    mb.tl.allboost(counts, "cell_type")
    model = mb.get.model(counts)
    model.save("model.json")
    others = "other_" + counts.var_names.str[::-1]
    pd.DataFrame({"mouse": others, "human": counts.var_names}).to_csv("map.csv", index=False)
    query = type(counts)(counts.X, obs=counts.obs[[]], var=pd.DataFrame(index=others))
    query.write_h5ad("query.h5ad")
    command = "annotate query.h5ad --model model.json --out out --overwrite --csv-only"
    assert "pass --gene-map" in refused(command)
    for flags, keywords in {
        "": {},
        "--no-adapt --strictness 0": {"adapt": False, "strictness": 0},
    }.items():
        run(f"{command} --gene-map map.csv {flags}")
        mb.tl.annotate(counts, model, **keywords)
        labels = table("labels")
        assert labels["status"].tolist() == counts.obs["markerboost_label_status"].tolist()
        assert_allclose(labels["confidence"], counts.obs["markerboost_label_confidence"], 1e-5)


def test_a_population_that_the_model_lacks(distinct):
    is_new = distinct.obs["cell_type"] == "type_3"
    mb.get.model(mb.tl.allboost(distinct[~is_new].copy(), "cell_type", copy=True)).save("m.json")
    distinct.write_h5ad("query.h5ad")
    assert "populations.csv describes" in run("annotate query.h5ad --model m.json --out out")
    (population,) = table("populations").itertuples()
    assert population.n_cells == pytest.approx(is_new.sum(), rel=0.1)
    assert distinct.var["marker_of"][population.markers.split(", ")[0]] in ("type_3", "lineage_1")
    assert population.markers in page()
    assert f"{population.n_cells} are of a type that the model does not know" in page()
    assert_explained("labels.xlsx")


def test_programs_without_labels(counts):
    counts.write_h5ad("data.h5ad")
    command = "autoencoder data.h5ad --out out --overwrite"
    checks = "--stability --n-subsamples 2 --sample-key donor"
    run(f"{command} --n-dims 3 --stepno 20 --covariate donor {checks}")
    mb.tl.autoencoder(counts, n_dims=3, stepno=20, covariates="donor")
    key = "markerboost_latent"
    scores = table("program_scores").set_index("cell")
    assert scores.index.tolist() == counts.obs_names.tolist()
    assert_allclose(scores, counts.obsm[key], atol=1e-5)
    rising = mb.get.markers_df(counts, "dim_0", key=key).query("coefficient > 0")["names"]
    assert f"<td>{', '.join(rising)}</td>" in page()
    assert "Found again" in page()
    assert_explained("programs.xlsx")
    assert "--sample-key needs --stability" in refused(f"{command} --sample-key donor")

    counts.X = np.random.default_rng(0).poisson(0.5, counts.shape)
    counts.write_h5ad("data.h5ad")
    run(f"{command} --n-dims 2")
    assert "No program is stronger than noise" in page()
