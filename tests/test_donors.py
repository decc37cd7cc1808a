"""`sample_key` and `conserved_across` in the fitting calls."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_markers, fitted, reasons
from scipy import sparse, stats

import markerboost as mb
from markerboost._solvers.moderated import discoveries, linear_model

PLANTED = {f"g{j}" for j in range(4)}
# Per donor, the cells of groups a and b.
DESIGNS = {
    "unpaired": [(80, 0)] * 4 + [(0, 80)] * 4,
    "paired": [(60, 60)] * 5,
    "mixed": [(60, 60)] * 2 + [(80, 0), (0, 80)] * 2,
    "one large donor": [(400, 0), (0, 90), *[(12, 0), (0, 25)] * 4],
    "few cells each": [(2, 20), (1, 20), (0, 20)] * 15,
    "strays": [(80, 1)] * 4 + [(1, 80)] * 4,
}


def study(sizes, seed=0, fold=1.0, depth=1.0):
    """Donors and their samples differ in every gene. Group a has `fold` times the planted genes."""
    random = np.random.default_rng(seed)
    sizes = np.array(sizes)
    base = random.lognormal(0, 1, 300)
    base[:4] = 1
    rates = base * random.lognormal(0, 0.3, (len(sizes), 1, 300))
    rates = rates * random.lognormal(0, 0.2, (len(sizes), 2, 300))
    rates[:, 0, :4] *= fold
    rates[:, 0] *= depth
    donors, sides = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 2)
    counts = sparse.csr_array(random.poisson(rates[donors, sides]).astype(np.float32))
    obs = {"group": np.array(["a", "b"])[sides], "donor": [f"d{donor}" for donor in donors]}
    obs = pd.DataFrame(obs, index=[f"c{i}" for i in range(len(sides))])
    return ad.AnnData(counts, obs, pd.DataFrame(index=[f"g{j}" for j in range(300)]))


def genes_of(adata, group="a", **options):
    return set(fitted(adata, "group", **options).query("group == @group")["names"])


@pytest.mark.parametrize("design", DESIGNS)
def test_differences_between_donors_are_no_markers(design):
    studies = [study(DESIGNS[design], seed, depth=0.4 if seed % 2 else 1) for seed in range(8)]
    found = [fitted(adata, "group", sample_key="donor")["group"].nunique() for adata in studies]
    assert sum(found) <= 2
    if design != "few cells each":
        assert len(fitted(studies[0], "group"))


@pytest.mark.parametrize("design", DESIGNS)
def test_markers_that_replicate_are_kept(design):
    adata = study(DESIGNS[design], fold=6, depth=0.5)
    by_cells = genes_of(adata) & PLANTED
    assert len(by_cells) >= 3
    assert genes_of(adata, sample_key="donor") == by_cells


def test_pairing_finds_what_the_spread_between_donors_hides():
    adata = study([(150, 150)] * 6, fold=3)
    counts = adata.X.toarray()
    counts[:, :4] *= adata.obs["donor"].str[1].astype(int).to_numpy()[:, None] ** 2 + 1
    adata.X = counts
    adata.obs["sample"] = adata.obs["donor"] + adata.obs["group"]
    assert genes_of(adata, sample_key="donor") >= PLANTED
    assert not genes_of(adata, sample_key="sample") & PLANTED


@pytest.mark.parametrize("paired", [True, False])
def test_the_model_of_equal_pseudobulks_is_students(paired):
    values = np.random.default_rng(0).normal(size=(2, 6))
    sizes = np.full((2, 6), 50) if paired else 50 * np.array([[1, 0] * 3, [0, 1] * 3])
    model = linear_model(sizes, np.empty((2, 6, 0)))
    observed = model.observations @ values.ravel()
    residuals = observed - model.basis @ (model.basis.T @ observed)
    error = np.linalg.norm(model.estimator) * np.linalg.norm(residuals) / np.sqrt(model.df)
    test = stats.ttest_rel(*values) if paired else stats.ttest_ind(values[0, ::2], values[1, 1::2])
    assert model.estimator @ observed / error == pytest.approx(test.statistic)
    assert model.df == test.df


def test_discoveries_are_benjamini_and_hochbergs():
    p_values = np.random.default_rng(0).random(40) ** 6
    adjusted = stats.false_discovery_control(np.append(p_values, np.ones(60)))[:40]
    np.testing.assert_array_equal(discoveries(p_values, 100, 0.05), adjusted <= 0.05)


@pytest.mark.parametrize("stepno", [20, "cv"])
@pytest.mark.parametrize("sizes", [[(80, 0), (0, 80)] * 2, [(80, 80)] * 2, [(80, 80)]])
def test_too_few_donors_give_a_reason(sizes, stepno):
    adata = study(sizes, fold=6)
    mb.tl.allboost(adata, "group", sample_key="donor", stepno=stepno)
    assert mb.get.markers_df(adata).empty
    assert reasons(adata).str.startswith("too few donors").all()
    assert mb.get.genes_df(adata, "g0", "a")["status"].item() == "sample_key"


def test_a_covariate_of_the_donors_is_adjusted_for():
    adata = study([(80, 0)] * 5 + [(0, 80)] * 5, fold=6)
    adata.obs["sex"] = adata.obs["donor"].isin(["d0", "d1", "d2", "d5"]).astype(str)
    counts = adata.X.toarray()
    counts[:, :2] *= np.where(adata.obs["sex"] == "True", 1, 12)[:, None]
    adata.X = counts
    options = {"sample_key": "donor", "n_genes": 4}
    assert genes_of(adata, **options) == {"g2", "g3"}
    assert genes_of(adata, covariates="sex", **options) == PLANTED


@pytest.mark.parametrize(
    ("tool", "options"), [(mb.tl.allboost, {"stepno": "cv"}), (mb.tl.gblinear, {"alpha": "cv"})]
)
def test_cross_validation_copes_with_three_donors_a_side(tool, options):
    adata = study([(80, 0), (0, 80)] * 3, fold=12)
    assert genes_of(adata, tool=tool, sample_key="donor", **options) == PLANTED


def test_cross_validation_holds_out_whole_donors(monkeypatch):
    from markerboost._methods import tuning

    splits = []
    refits = tuning.Refits
    monkeypatch.setattr(tuning, "Refits", lambda *args: splits.append(args[3]) or refits(*args))
    adata = study(DESIGNS["paired"], fold=6)
    mb.tl.allboost(adata, "group", sample_key="donor", stepno="cv")
    assert (pd.Series(splits[0].blocks).groupby(adata.obs["donor"].to_numpy()).nunique() == 1).all()


def test_later_steps_use_the_donors_of_the_fit():
    adata = study([(60, 0), (0, 60)] * 6, fold=6)
    mb.tl.allboost(adata, "group", sample_key="donor")
    for tool in (mb.tl.stability, mb.tl.evaluate):
        options = {"n_subsamples": 20} if tool is mb.tl.stability else {}
        named = tool(adata, sample_key="donor", copy=True, **options)
        tool(adata, **options)
        pd.testing.assert_frame_equal(mb.get.summary_df(adata), mb.get.summary_df(named))
    stable = mb.get.stability_df(adata).query("stable")
    assert set(stable["names"]) == PLANTED
    assert (stable["n_samples"] == 6).all()

    adata.obs["donor"] = adata.obs["donor"].str.upper()
    mb.get.genes_df(adata, "g0")
    adata.obs["donor"] = np.roll(adata.obs["donor"], 1)
    with pytest.raises(ValueError, match="stale"):
        mb.tl.stability(adata)


def test_refits_have_the_background_of_a_plain_fit():
    """It shows that a few strong genes dilute all others, but most of it fails `min_fraction`."""
    is_a = np.arange(1600) % 2 == 0
    rates = np.tile(np.repeat([5.0, 0.3], [60, 300]), (1600, 1))
    rates[is_a, :4] = 200
    obs = {"group": np.where(is_a, "a", "b"), "donor": np.arange(1600) // 200}
    adata = ad.AnnData(np.random.default_rng(0).poisson(rates).astype(float), obs)
    options = {"groups": ["a"], "direction": "down", "min_fraction": 0.6}
    assert len(genes_of(adata, **options)) > 5
    mb.tl.allboost(adata, "group", sample_key="donor", **options)
    mb.tl.stability(adata, n_subsamples=6)
    assert mb.get.markers_df(adata).empty
    # The genes that a half chooses, on average. Its four donors let a few through by chance.
    assert mb.get.stability_df(adata)["frequency"].sum() < 5


def test_refits_are_the_same_without_room_to_keep_their_sums(set_memory):
    adata = study([(40, 40)] * 8, fold=2)
    adata.obs["level"] = np.arange(adata.n_obs) % 2
    mb.tl.allboost(adata, "group", sample_key="donor", conserved_across="level")
    kept = mb.get.stability_df(mb.tl.stability(adata, n_subsamples=6, copy=True))
    # Even the smaller table, that of the levels, needs more than half of this.
    set_memory(2**14)
    mb.tl.stability(adata, n_subsamples=6)
    assert_same_markers(kept, mb.get.stability_df(adata))


@pytest.fixture
def conditions():
    """g0 marks a in both conditions, g1 in one alone, and g2 barely in the other."""
    adata = study([(100, 200)] * 4, fold=6)
    adata.obs["condition"] = np.tile(["ctrl/1", "stim"], adata.n_obs // 2)
    counts = adata.X.toarray()
    cells = ((adata.obs["condition"] == "ctrl/1") & (adata.obs["group"] == "a")).to_numpy()
    counts[cells, 1:3] = np.random.default_rng(0).binomial(counts[cells, 1:3].astype(int), [0, 0.2])
    adata.X = sparse.csr_array(counts)
    return adata


@pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])
def test_a_conserved_marker_holds_in_every_level(conditions, tool):
    options = {"tool": tool, "n_genes": 4}
    assert genes_of(conditions, **options) >= {"g0", "g2", "g3"}
    assert genes_of(conditions, conserved_across="condition", **options) & PLANTED == {"g0", "g3"}


@pytest.mark.parametrize("shallow", [False, True])
def test_a_gene_may_fade_in_a_level_only_with_its_depth(shallow):
    adata = study([(300, 600)] * 2, fold=6)
    adata.obs["condition"] = is_low = np.arange(adata.n_obs) % 2 == 0
    random = np.random.default_rng(0)
    counts = adata.X.toarray().astype(int)
    counts[:, 0] = random.poisson(np.where(adata.obs["group"] == "a", 1.5, 0.02))
    faded = np.ix_(is_low, range(adata.n_vars if shallow else 1))
    counts[faded] = random.binomial(counts[faded], 0.12)
    adata.X = counts
    mb.tl.allboost(adata, "group", conserved_across="condition")
    assert (counts[is_low & (adata.obs["group"] == "a"), 0] > 0).mean() > 0.1
    assert (mb.get.genes_df(adata, "g0", "a")["status"].item() != "conserved_across") == shallow


def test_the_table_has_each_levels_columns(conditions, tmp_path):
    conditions.obs.loc[conditions.obs_names[:3], "condition"] = "rare"
    conditions.obs.loc[conditions.obs_names[3:9], "condition"] = None
    mb.tl.allboost(conditions, "group", conserved_across="condition")
    conditions.write_h5ad(tmp_path / "fit.h5ad")
    adata = ad.read_h5ad(tmp_path / "fit.h5ad")
    table = mb.get.markers_df(adata, "a").set_index("names")
    assert mb.get.genes_df(adata, "g2", "a")["status"].item() == "conserved_across"
    assert table["pct_nz_reference_rare"].isna().all()
    for level in ("ctrl/1", "stim"):
        alone = adata[adata.obs["condition"] == level].copy()
        mb.tl.allboost(alone, "group")
        expected = mb.get.genes_df(alone, table.index, "a")
        for column in ("logfoldchanges", "pct_nz_group", "pct_nz_reference"):
            np.testing.assert_allclose(table[f"{column}_{level}"], expected[column])


def test_levels_that_lack_a_side_give_a_reason(conditions):
    mb.tl.allboost(conditions, "group", conserved_across="group")
    assert reasons(conditions)["a"].startswith("no level has 10 cells")


def test_the_dot_plot_is_split(conditions):
    mb.tl.allboost(conditions, "group", groups="a")
    ax = mb.pl.dotplot(conditions, split_by="condition", show=False)["mainplot_ax"]
    rows = [label.get_text() for label in ax.get_yticklabels()]
    assert rows == ["a, ctrl/1", "a, stim", "b, ctrl/1", "b, stim"]
    genes = [label.get_text() for label in ax.get_xticklabels()]
    logs = np.log1p(1e4 * conditions.to_df().div(conditions.X.sum(axis=1), axis=0))
    expected = logs[genes].groupby([conditions.obs["group"], conditions.obs["condition"]]).mean()
    np.testing.assert_allclose(ax.collections[0].get_array(), expected.values.ravel(), rtol=1e-5)


@pytest.mark.parametrize("reference", ["rest", "type_0"])
def test_disk_and_the_order_of_cells_play_no_part(counts, reference, tmp_path, small_blocks):
    counts.obs["level"] = np.arange(counts.n_obs) % 3
    options = {"sample_key": "donor", "conserved_across": "level", "reference": reference}
    expected = fitted(counts, **options)
    counts[counts.obs["donor"].argsort().to_numpy()].copy().write_h5ad(tmp_path / "cells.h5ad")
    backed = ad.read_h5ad(tmp_path / "cells.h5ad", backed="r")
    assert_same_markers(expected, fitted(backed, **options))
    backed.file.close()


def test_scaled_values_and_lower_genes():
    adata = study(DESIGNS["paired"], fold=6)
    adata.obs["level"] = np.arange(adata.n_obs) % 2
    options = {"sample_key": "donor", "conserved_across": "level", "direction": "down"}
    assert genes_of(adata, "b", **options) == PLANTED
    adata.X = stats.zscore(np.log1p(adata.X.toarray()))
    assert genes_of(adata, "b", **options) == PLANTED


@pytest.mark.parametrize("option", ["sample_key", "conserved_across"])
def test_bad_columns_are_named(counts, option):
    counts.obs["score"] = np.linspace(0, 1, counts.n_obs)
    counts.obs["nothing"] = None
    for column, message in {"score": "continuous", "nothing": "missing", "Donor": "donor"}.items():
        with pytest.raises((ValueError, KeyError), match=message):
            mb.tl.allboost(counts, "cell_type", **{option: column})


def test_only_fitted_cells_need_a_donor(counts):
    counts.obs.loc[counts.obs["cell_type"] == "type_2", "donor"] = None
    with pytest.raises(ValueError, match="'donor'] is missing for"):
        mb.tl.allboost(counts, "cell_type", sample_key="donor")
    assert len(fitted(counts, sample_key="donor", groups="type_0", reference="type_1"))
