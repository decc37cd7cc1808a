"""`tl.responses`, its table and its figure."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import markerboost as mb

KEY = "markerboost_responses"


def simulated(conditions="paired", n_donors=6, **options):
    return mb.datasets.simulate(
        2400, 500, 4, n_markers=3, n_donors=n_donors, conditions=conditions, **options
    )


@pytest.fixture(scope="module")
def _treated():
    return simulated()


@pytest.fixture
def treated(_treated):
    return _treated.copy()


def respond(adata, **options):
    options = {"within": "cell_type", "reference": "control", "sample_key": "donor"} | options
    mb.tl.responses(adata, "condition", **options)
    return mb.get.responses_df(adata)


def summary(adata):
    return mb.get.summary_df(adata, key=KEY).set_index("within")


def is_planted(adata, table):
    planted = adata.var.loc[table["names"]]
    owners = np.where(table["shared"], "shared", table["within"])
    right = planted["response_of"].to_numpy(object) == owners
    return right & (planted["response_sign"].to_numpy() == np.sign(table["effect"]))


def thinned(adata, cells, share):
    counts = adata.X.toarray().astype(int)
    counts[cells] = np.random.default_rng(0).binomial(counts[cells], share)
    adata.X = sparse.csr_array(counts)


@pytest.mark.parametrize("design", ["paired", "unpaired", "mixed", "many donors", "shallow"])
def test_planted_responses_are_found(design):
    n_donors = {"unpaired": 10, "mixed": 8, "many donors": 100}.get(design, 6)
    adata = simulated("unpaired" if design == "unpaired" else "paired", n_donors)
    is_treated = (adata.obs["condition"] == "treated").to_numpy()
    if design == "mixed":
        donors = adata.obs["donor"].cat.codes.to_numpy()
        adata = adata[(donors < 2) | (is_treated == donors % 2)].copy()
    if design == "shallow":
        thinned(adata, is_treated, 0.4)
    table = respond(adata)
    assert is_planted(adata, table).mean() >= 0.95
    assert table.query("shared")["names"].nunique() == 6
    assert set(table.query("not shared")["within"]) == {"type_0", "type_2"}
    assert set(np.sign(table["effect"])) == {-1, 1}


def test_effects_and_agreement_are_those_of_the_pseudobulks(treated):
    table = respond(treated).set_index(["within", "names"])
    values = treated.to_df().div(treated.X.sum(axis=1).A1, axis=0)
    means = values.groupby([treated.obs[c] for c in ("condition", "cell_type", "donor")]).mean()
    ratios = np.log2((means.loc["treated"] + 1e-9) / (means.loc["control"] + 1e-9))
    for (within, gene), row in table.iterrows():
        assert row["n_samples"] == 6
        assert row["n_samples_agree"] == (ratios.loc[within, gene] * row["effect"] > 0).sum()
    largest = summary(treated)["n_cells"].idxmax()
    found = table.loc[largest, "effect"]
    np.testing.assert_allclose(found, ratios.loc[largest, found.index].mean(), atol=0.25)


@pytest.mark.parametrize("conditions", ["paired", "unpaired"])
def test_donors_and_depth_are_no_response(conditions):
    adata = simulated(conditions, 8, n_responses=0, donor_effect=0.4)
    thinned(adata, (adata.obs["condition"] == "treated").to_numpy(), 0.4)
    assert respond(adata).empty
    assert (summary(adata)["reason"] != "").all()
    assert abs(summary(adata)["auroc"].mean() - 0.5) < 0.12
    assert mb.pl.responses(adata, show=False)["mainplot_ax"].texts[0].get_text()[:8] == "No genes"
    if conditions == "unpaired":
        assert len(respond(adata, sample_key=None))


@pytest.mark.parametrize("sample_key", [None, "donor"])
def test_says_so_if_cells_count_as_independent(treated, sample_key, caplog):
    respond(treated, sample_key=sample_key)
    assert ("Cells count as independent" in caplog.text) == (sample_key is None)


def test_ambient_rna_does_not_make_a_response_shared(treated):
    gene = treated.var_names[treated.var["response_of"].isna()][0]
    is_treated = treated.obs["condition"] == "treated"
    rates = np.where(treated.obs["cell_type"] == "type_1", 40, 0.6) * is_treated
    counts = treated.to_df()
    counts[gene] = np.random.default_rng(0).poisson(rates)
    treated.X = counts.to_numpy()
    rows = respond(treated).query("names == @gene")
    assert rows[["within", "shared"]].to_numpy().tolist() == [["type_1", False]]


def test_the_ranking_follows_the_response_and_not_the_cells():
    adata = mb.datasets.simulate(5000, 400, 2, n_donors=6, conditions="paired", n_responses=4)
    common = adata.obs["cell_type"].value_counts().index[0]
    # One type cut into a large and a small part, and a part whose conditions are shuffled.
    adata = adata[adata.obs["cell_type"] == common].copy()
    random = np.random.default_rng(0)
    parts = random.choice(["large", "small", "none"], adata.n_obs, p=[0.75, 0.05, 0.2])
    adata.obs["cell_type"] = parts
    shuffled = random.permutation(adata.obs["condition"][parts == "none"])
    adata.obs.loc[parts == "none", "condition"] = shuffled
    respond(adata)
    found = summary(adata)
    assert found.loc["none", "rank"] == 3
    assert abs(found.loc["none", "auroc"] - 0.5) < 0.08
    assert found.loc["small", "auroc"] == pytest.approx(found.loc["large", "auroc"], abs=0.05)
    # For scores that are about normal, each measure implies the other.
    implied = stats.norm.cdf(found["separation"] / np.sqrt(2))
    np.testing.assert_allclose(found["auroc"], implied, atol=0.03)


def test_types_that_cannot_be_tested_get_a_reason(treated):
    obs = treated.obs
    lacking = (obs["cell_type"] == "type_1") & (obs["condition"] == "control")
    two_donors = (obs["cell_type"] == "type_3") & (obs["donor"].cat.codes > 1)
    adata = treated[~lacking & ~two_donors].copy()
    table = respond(adata)
    found = summary(adata)
    assert found.loc["type_1", "reason"] == "the reference has no cells of this type"
    assert found.loc["type_3", "reason"].startswith("too few donors")
    assert found["rank"].isna().tolist() == [False, False, True, True]
    assert is_planted(adata, table).all()
    texts = [text.get_text() for text in mb.pl.responses(adata, show=False)["mainplot_ax"].texts]
    assert found.loc["type_1", "reason"] in texts


def test_no_type_can_be_tested(treated):
    assert respond(treated, sample_key="condition").empty
    assert summary(treated)["reason"].str.startswith("too few donors").all()


def test_one_type_shares_nothing(treated):
    table = respond(treated[treated.obs["cell_type"] == "type_0"].copy())
    assert len(table)
    assert not table["shared"].any()


def test_each_condition_has_the_result_that_it_has_alone(treated):
    labels = treated.obs["condition"].astype(str)
    treated.obs["condition"] = labels.mask((labels == "treated") & (np.arange(2400) % 2), "$x/y")
    alone = respond(treated, groups="$x/y")
    respond(treated)
    pd.testing.assert_frame_equal(mb.get.responses_df(treated, "$x/y"), alone)
    with pytest.raises(ValueError, match="Choose one"):
        mb.pl.responses(treated, show=False)
    mb.pl.responses(treated, "$x/y", show=False)["mainplot_ax"].figure.canvas.draw()


def test_options_bound_the_genes(treated):
    table = respond(treated, n_genes=1)
    assert table.groupby(["within", "shared", table["effect"] > 0]).size().max() == 1
    assert (respond(treated, min_fold_change=4)["effect"].abs() > 2).all()
    allowed = (treated.var["response_of"] != "shared").to_numpy()
    assert not respond(treated, mask_var=allowed)["shared"].any()
    assert is_planted(treated, respond(treated, covariates="donor")).mean() >= 0.95


def test_a_type_without_counts_and_a_mask_of_one_gene(treated):
    thinned(treated, (treated.obs["cell_type"] == "type_3").to_numpy(), 0)
    gene = treated.var_names[treated.var["response_of"] == "shared"][0]
    for sample_key in ("donor", None):
        table = respond(treated, mask_var=treated.var_names == gene, sample_key=sample_key)
        assert set(table["names"]) == {gene}
        assert summary(treated).loc["type_3", "reason"] == "no allowed gene varies"


def test_scaled_values(treated):
    treated.X = np.nan_to_num(stats.zscore(np.log1p(treated.X.toarray()) + np.eye(2400, 500)))
    for sample_key in ("donor", None):
        table = respond(treated, sample_key=sample_key)
        assert is_planted(treated, table.query("shared")).sum() >= 18


def test_disk_and_order_play_no_part(treated, tmp_path, small_blocks):
    expected = respond(treated), summary(treated)
    other = treated[::-1].copy()
    other.obs["cell_type"] = other.obs["cell_type"].cat.reorder_categories(
        other.obs["cell_type"].cat.categories[::-1]
    )
    other.write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    for a, b in zip(expected, (respond(backed), summary(backed)), strict=True):
        pd.testing.assert_frame_equal(a, b)
    backed.file.close()


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_the_result_is_saved_and_follows_new_names(treated, kind, tmp_path):
    expected = respond(treated)
    getattr(treated, f"write_{kind}")(tmp_path / "cells")
    adata = getattr(ad, f"read_{kind}")(tmp_path / "cells")
    pd.testing.assert_frame_equal(mb.get.responses_df(adata), expected)
    for column in ("cell_type", "condition"):
        adata.obs[column] = adata.obs[column].cat.rename_categories(str.upper)
    renamed = mb.get.responses_df(adata, "TREATED", within="TYPE_2")
    assert renamed["names"].tolist() == expected.query("within == 'type_2'")["names"].tolist()
    adata.obs["cell_type"] = np.roll(adata.obs["cell_type"], 1)
    with pytest.raises(ValueError, match="stale"):
        mb.get.responses_df(adata)


@pytest.mark.parametrize("sample_key", ["donor", None])
def test_the_figure_shows_the_table(treated, sample_key):
    respond(treated, sample_key=sample_key)
    axes = mb.pl.responses(treated, show=False)
    main = axes["mainplot_ax"]
    types = [label.get_text() for label in main.get_yticklabels()]
    genes = [label.get_text() for label in main.get_xticklabels()]
    table = mb.get.responses_df(treated, all_types=True)
    effects = table.pivot(index="within", columns="names", values="effect").loc[types, genes]
    np.testing.assert_allclose(main.collections[0].get_array(), effects.to_numpy().ravel())
    assert (treated.var.loc[genes[:6], "response_of"] == "shared").all()
    widths = [bar.get_width() for bar in axes["separation_ax"].patches]
    np.testing.assert_allclose(widths, summary(treated).loc[types, "separation"])


def test_mistakes_are_named(treated):
    with pytest.raises((KeyError, ValueError), match=r"tl\.responses first"):
        mb.get.responses_df(treated)
    with pytest.raises((KeyError, ValueError), match="control"):
        respond(treated, reference="Control")
    with pytest.raises(ValueError, match="both 'condition'"):
        respond(treated, within="condition")
    assert KEY not in treated.uns
    respond(treated)
    with pytest.raises(ValueError, match=r"get\.responses_df"):
        mb.get.markers_df(treated, key=KEY)
    mb.tl.allboost(treated, "cell_type")
    with pytest.raises(ValueError, match=r"tl\.responses first"):
        mb.get.responses_df(treated, key="markerboost")
