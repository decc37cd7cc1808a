"""What is particular to `tl.gblinear`."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import reasons
from numpy.testing import assert_allclose, assert_array_equal

import markerboost as mb

PLAIN = {"direction": "both", "min_fraction": 0, "noise_level": None}


@pytest.mark.parametrize("objective", ["multi:softprob", "binary:logistic"])
def test_without_filters_it_is_gblinear_with_balanced_weights(pbmc, objective):
    mb.tl.gblinear(pbmc, "bulk_labels", use_raw=True, alpha=0.01, objective=objective, **PLAIN)
    y = pd.get_dummies(pbmc.obs["bulk_labels"]).to_numpy(float)
    model = mb.gblinear(
        pbmc.raw.X, y, objective=objective, alpha=0.01, reg_lambda=0.001,
        sample_weight=y @ (1 / y.sum(axis=0)),
    )  # fmt: skip
    assert_array_equal(pbmc.varm["markerboost"] != 0, model.weights != 0)
    assert_allclose(pbmc.varm["markerboost"], model.weights, atol=1e-3)


def test_covariates_and_mandatory_genes_have_no_penalty(adata):
    options = {"objective": "binary:logistic", "alpha": 0.01, "reg_lambda": 0}
    busy = adata.X.getnnz(axis=0).argsort()[-30]
    mb.tl.gblinear(
        adata,
        "cell_type",
        covariates="donor",
        mandatory_genes=adata.var_names[[busy]],
        **options,
        **PLAIN,
    )
    # A feature on a huge scale needs so small a weight that it is as good as free.
    x = np.column_stack(
        [adata.X.toarray(), 1e5 * pd.get_dummies(adata.obs["donor"], drop_first=True)]
    )
    x[:, busy] *= 1e5
    y = pd.get_dummies(adata.obs["cell_type"]).to_numpy(float)
    expected = mb.gblinear(x, y, sample_weight=y @ (1 / y.sum(axis=0)), **options).weights[:400]
    expected[busy] *= 1e5
    assert_allclose(adata.varm["markerboost"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "size"), [({}, 10), ({"n_genes": 1}, 1), ({"n_genes": 25}, 25)]
)
def test_n_genes(pbmc, options, size):
    mb.tl.gblinear(pbmc, "bulk_labels", use_raw=True, noise_level=None, **options)
    assert mb.get.summary_df(pbmc)["n_genes"].tolist() == [size] * 10


def test_groups_that_some_donors_lack():
    """The weights of those donors have no finite optimum, which must not disturb the genes'."""
    adata = mb.datasets.simulate(1500, 300, 8)
    codes = adata.obs["cell_type"].cat.codes.to_numpy()
    donors = np.arange(1500) % 8
    adata.obs["donor"] = pd.Categorical(np.where(codes < 2, donors % 2 + codes, donors))
    mb.tl.gblinear(adata, "cell_type", covariates="donor", n_genes=5, **PLAIN)
    assert mb.get.summary_df(adata)["n_genes"].tolist() == [5] * 8


def test_genes_outside_the_first_working_set_are_found():
    """Too many values to hold, and a gene that helps only by cancelling the noise of a marker."""
    random = np.random.default_rng(0)
    y = np.arange(3000) % 3
    x = random.normal(5, 1, (3000, 600))
    x[:, 10:160] += 0.15 * np.tile(np.eye(3)[y], 50)
    x[:, :3] = 3 * np.eye(3)[y] + x[:, 3:6] + 0.5 * x[:, :3]
    adata = AnnData(x, obs=pd.DataFrame({"type": pd.Categorical(y)}, np.arange(3000).astype(str)))
    mb.tl.gblinear(adata, "type", alpha=0.005, normalize=False, **PLAIN)
    model = mb.gblinear(x, y, objective="multi:softprob", alpha=0.005, reg_lambda=0.001)
    assert (model.weights[3:6].diagonal() < 0).all()
    assert_array_equal(adata.varm["markerboost"] != 0, model.weights != 0)
    assert_allclose(adata.varm["markerboost"], model.weights, atol=1e-3)


@pytest.mark.parametrize("scale", [1e-45, 1e45])
def test_values_beyond_single_precision(adata, scale):
    options = {"n_genes": 3, "reg_lambda": 0, "normalize": False, "copy": True}
    expected = mb.tl.gblinear(adata, "cell_type", **options).varm["markerboost"]
    adata.X = adata.X.astype(float) * scale
    found = mb.tl.gblinear(adata, "cell_type", **options).varm["markerboost"]
    assert_array_equal(found != 0, expected != 0)


def test_alpha_too_large(adata):
    mb.tl.gblinear(adata, "cell_type", alpha=50)
    assert reasons(adata).tolist() == ["no gene enters at this alpha"] * 5


def test_a_type_of_five_cells_gets_its_markers(adata):
    own = np.flatnonzero(adata.obs["cell_type"] == "type_2")
    adata = adata[np.setdiff1d(np.arange(900), own[5:])].copy()
    mb.tl.gblinear(adata, "cell_type", noise_level=None)
    assert adata.var["marker_of"][mb.get.marker_dict(adata)["type_2"][0]] == "type_2"


def test_readers_and_plots_serve_it(pbmc):
    mb.tl.gblinear(pbmc, "bulk_labels", use_raw=True, n_genes=4)
    markers, path = mb.get.markers_df(pbmc, "CD19+ B"), mb.get.path_df(pbmc, "CD19+ B")
    assert_array_equal(path.groupby("rank")["coefficient"].last(), markers["coefficient"])
    assert_array_equal(path.groupby("rank")["step"].first(), markers["step"])
    assert markers["step"].nunique() > 1
    assert len(mb.get.alternatives_df(pbmc, "CD19+ B"))
    [ax] = mb.pl.paths(pbmc, groups="CD19+ B", standardize=False, show=False)
    assert [line.get_ydata()[-1] for line in ax.lines] == markers["coefficient"].tolist()
