"""What is particular to `tl.allboost` and `tl.programs`."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import structboost
from helpers import assert_same_markers, fitted, full_scan, indicators, reasons
from numpy.testing import assert_allclose

import markerboost as mb

PLAIN = {"direction": "both", "min_fraction": 0, "noise_level": None}


@pytest.mark.parametrize("options", [{}, {"independent": False}, {"stepno": 90, "nu": 0.05}])
def test_without_filters_it_is_plain_allboost(adata, options):
    adata = adata[:, adata.X.getnnz(axis=0) > 0].copy()
    x = adata.X.toarray()
    mb.tl.allboost(adata, "cell_type", **PLAIN, **options)
    expected = structboost.allboost(
        x - x.mean(axis=0), indicators(adata.obs["cell_type"]), **options
    )
    assert_allclose(adata.varm["markerboost"], expected.T, atol=1e-10)


def test_covariates_are_mandatory_columns(adata):
    adata = adata[:, adata.X.getnnz(axis=0) > 0].copy()
    adata.obs["depth"] = adata.X.getnnz(axis=1) + 1e7 + 0.5
    mb.tl.allboost(
        adata,
        "cell_type",
        covariates=["donor", "depth"],
        mandatory_genes=adata.var_names[[7]],
        **PLAIN,
    )
    donors = pd.get_dummies(adata.obs["donor"], drop_first=True)
    x = np.column_stack([adata.X.toarray(), donors, adata.obs["depth"]])
    expected = structboost.allboost(
        x - x.mean(axis=0),
        indicators(adata.obs["cell_type"]),
        mandatory_features=np.array([7, *range(adata.n_vars, x.shape[1])]),
    )
    assert_allclose(adata.varm["markerboost"], expected.T[: adata.n_vars], atol=1e-9)


@pytest.mark.parametrize(("direction", "sign"), [("up", 1), ("down", -1)])
@pytest.mark.parametrize("stepno", [20, 100])
def test_filtered_path_is_that_of_a_full_scan(pbmc, direction, sign, stepno):
    mb.tl.allboost(
        pbmc, "bulk_labels", use_raw=True, direction=direction, noise_level=None, stepno=stepno,
        covariates="phase",
    )  # fmt: skip
    x = pbmc.raw.X.toarray().astype(float)
    fixed = pd.get_dummies(pbmc.obs["phase"]).to_numpy(float)
    for k, y in enumerate(indicators(pbmc.obs["bulk_labels"]).T):
        adjusted = y - fixed @ np.linalg.lstsq(fixed, y)[0]
        allowed = (sign * x.T @ adjusted > 0) & ((x[sign * y > 0] != 0).mean(axis=0) >= 0.1)
        expected, _ = full_scan(x, y, allowed=allowed, sign=sign, stepno=stepno, fixed=fixed[:, 1:])
        assert_allclose(pbmc.varm["markerboost"][:, k], expected, atol=1e-9)


@pytest.mark.parametrize("n_genes", [1, 7, 45])
def test_n_genes_stops_the_same_path(adata, n_genes):
    mb.tl.allboost(adata, "cell_type", n_genes=n_genes, **PLAIN)
    markers = mb.get.markers_df(adata)
    assert (markers.groupby("group").size() == n_genes).all()
    y = indicators(adata.obs["cell_type"])[:, 0]
    stepno = markers.query("group == 'type_0'")["step"].max()
    expected = full_scan(adata.X.toarray(), y, stepno=stepno)[0]
    assert_allclose(adata.varm["markerboost"][:, 0], expected, atol=1e-9)


def test_n_genes_beyond_the_candidates_says_so(adata):
    mb.tl.allboost(adata, "cell_type", n_genes=300)
    assert reasons(adata).str.contains("of 300 genes").all()


def test_rates_carry_over_groups_with_a_reference(adata):
    options = {"reference": "type_4", "csf": 0.3}
    apart, chained = fitted(adata, **options), fitted(adata, independent=False, **options)
    assert_same_markers(*(t.query("group == 'type_0'") for t in (apart, chained)))
    assert apart["coefficient"].sum() != pytest.approx(chained["coefficient"].sum())


def test_groups_only_picks_what_is_reported_when_rates_carry_over(adata):
    full = fitted(adata, independent=False)
    one = fitted(adata, independent=False, groups="type_2")
    assert_same_markers(one, full.query("group == 'type_2'"))


def test_scaling_a_gene_changes_no_choice(adata):
    expected = fitted(adata)
    adata.X = adata.X.multiply(10.0 ** (np.arange(adata.n_vars) % 7 - 4)).tocsr()
    columns = ["group", "names", "importance", "step"]
    assert_same_markers(fitted(adata)[columns], expected[columns])


def test_programs_is_allboost_on_standardised_targets(adata):
    sc.pp.pca(adata, n_comps=3)
    adata.obs["time"] = np.linspace(5, 9, adata.n_obs) + adata.X[:, 3].toarray().ravel()
    mb.tl.programs(adata, ["X_pca", "time"], noise_level=None)
    y = np.column_stack([adata.obsm["X_pca"], adata.obs["time"]]).astype(float)
    expected = mb.allboost(adata.X, y / y.std(axis=0))
    assert_allclose(adata.varm["markerboost_programs"], expected.T, atol=1e-10)
    genes = mb.get.marker_dict(adata, key="markerboost_programs")
    assert list(genes) == ["X_pca_0", "X_pca_1", "X_pca_2", "time"]
    assert genes["time"][0] == "gene_3"


def test_programs_leaves_out_cells_without_a_value(adata):
    random = np.random.default_rng(0)
    adata.obs["time"] = adata.X[:, :40].sum(axis=1).A1
    adata.obs["noise"], adata.obs["flat"], adata.obs["none"] = random.normal(size=900), 0.1, np.nan
    expected = mb.tl.programs(adata[100:], "time", copy=True).varm["markerboost_programs"]
    adata.obs.iloc[:100, adata.obs.columns.get_loc("time")] = [np.nan, np.inf] * 50
    mb.tl.programs(adata, ["time", "noise", "flat", "none"], key_added="markerboost")
    assert expected.any()
    assert_allclose(adata.varm["markerboost"][:, :1], expected)
    assert not adata.varm["markerboost"][:, 1:].any()
    assert mb.get.summary_df(adata)["n_left_out"].tolist() == [100, 0, 0, 900]
    for name, word in [("noise", "noise"), ("flat", "constant"), ("none", "too few")]:
        assert word in reasons(adata)[name]


@pytest.mark.parametrize(
    ("targets", "message"),
    [("cell_type", r"tl\.allboost"), ("Donor", "'donor'"), ([], "no targets")],
)
def test_programs_refuses(adata, targets, message):
    with pytest.raises(ValueError, match=message):
        mb.tl.programs(adata, targets)
