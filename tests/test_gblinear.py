"""The linear booster on arrays, against XGBoost, scikit-learn and its optimality conditions."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import factor_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor, Ridge

import markerboost as mb

MEANS = {
    "reg:squarederror": lambda margins: margins,
    "binary:logistic": special.expit,
    "multi:softprob": lambda margins: special.softmax(margins, axis=1),
    "count:poisson": np.exp,
}
CASES = [
    ("reg:squarederror", 1),
    ("reg:squarederror", 11),
    ("binary:logistic", 1),
    ("binary:logistic", 4),
    ("multi:softprob", 3),
    ("multi:softprob", 11),
    ("count:poisson", 1),
]
# Written by record_xgboost.py.
RECORDED = Path(__file__).parent / "data" / "xgboost_rounds.npz"
ROUNDS = {
    f"{objective.split(':')[1]}-{k}-{penalised=}-{weighted=}": (objective, k, penalised, weighted)
    for (objective, k), penalised, weighted in product(CASES, [False, True], [False, True])
}


def problem(objective, n_outputs, p=40):
    x, signal = factor_data(0, n=300, p=p, k=n_outputs)
    signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)
    y = {
        "reg:squarederror": signal,
        "binary:logistic": signal > 0.3,
        "multi:softprob": signal.argmax(axis=1),
        "count:poisson": np.round(np.exp(signal.clip(max=2) / 2)),
    }[objective]
    return x / 3, y.squeeze()


def assert_optimal(model, x, y, alpha, reg_lambda=0.0, weights=None, base_margin=0.0):
    weights = np.ones(len(y)) if weights is None else weights
    y = np.eye(len(model.bias))[y] if model.objective == "multi:softprob" else y.reshape(len(y), -1)
    mean = MEANS[model.objective](x @ model.weights + model.bias + base_margin)
    residual = (mean - y) * weights[:, None] / weights.sum()
    gradient, used = x.T @ residual + reg_lambda * model.weights, model.weights != 0
    assert model.converged
    assert used.any()
    assert np.abs(residual.sum(axis=0)).max() <= max(0.01 * alpha, 1e-7)
    assert np.abs(gradient + alpha * np.sign(model.weights))[used].max() <= 0.01 * alpha
    assert np.abs(gradient)[~used].max(initial=0) <= 1.01 * alpha
    assert (np.diff(model.loss) <= 1e-12).all()


def rounds_problem(objective, n_outputs, penalised, weighted):
    random = np.random.default_rng(0)
    x, y = problem(objective, n_outputs)
    x[:, 5] *= 1e-5
    weights = random.uniform(0, 3, 300) if weighted else None
    margins = weighted * random.normal(size=(300, n_outputs)) / 5
    penalties = {"alpha": 0.004, "reg_lambda": 0.02} if penalised else {}
    return x, y, weights, margins, {"objective": objective, "eta": 0.4, **penalties}


@pytest.mark.parametrize("name", ROUNDS)
def test_fixed_rounds_are_xgboosts(layout, name):
    x, y, weights, margins, options = rounds_problem(*ROUNDS[name])
    model = mb.gblinear(
        layout(x), y, num_round=12, sample_weight=weights, base_margin=margins, **options
    )
    table = np.vstack([model.bias, model.weights])
    predictions = model.predict(layout(x), base_margin=margins)
    with np.load(RECORDED) as recorded:
        assert_allclose(table, recorded[f"{name} weights"], rtol=0, atol=1e-5)
        assert_allclose(predictions[::10], recorded[f"{name} predictions"], atol=1e-4)
    assert len(model.loss) == 12


@pytest.mark.parametrize("n_outputs", [1, 11])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fixed_rounds_in_which_weights_enter_late_and_fade(n_outputs, dtype):
    x, y = factor_data(1, n=9000, p=150, k=n_outputs)
    x[:, 1::2] *= np.random.default_rng(0).random((9000, 75)) < 0.1
    x[:5000, 3] = x[4000:, 5] = x[:, 7] = 0
    given = sparse.csr_matrix(x, dtype=dtype)
    x, weights, residuals = given.toarray().astype(float), np.zeros((151, n_outputs)), y.copy()
    for _ in range(6):
        for j, column in enumerate([np.ones(9000), *x.T]):
            bend = max((column**2).mean(), 1e-300)
            pull = weights[j] * bend + column @ residuals / 9000
            goal = np.sign(pull) * np.maximum(np.abs(pull) - 0.05 * (j > 0), 0) / bend
            residuals -= np.outer(column, 0.5 * (goal - weights[j]))
            weights[j] += 0.5 * (goal - weights[j])
    model = mb.gblinear(given, y, alpha=0.05, num_round=6)
    assert_allclose(np.vstack([model.bias, model.weights]), weights, rtol=0, atol=1e-11)
    assert_optimal(mb.gblinear(given, y, alpha=0.05), x, y, 0.05)


def test_divergence_is_an_error():
    y = np.arange(1000) < 5
    x = np.random.default_rng(0).poisson(1 + 9.0 * y[:, None], (1000, 10))
    options = {"objective": "count:poisson", "alpha": 0.01}
    with pytest.raises(mb.DivergenceError, match="diverged"):
        mb.gblinear(x, y * 3000, num_round=20, **options)
    assert_optimal(mb.gblinear(x, y * 3000, **options), x, y * 3000, 0.01)


@pytest.mark.parametrize(("objective", "n_outputs"), CASES)
@pytest.mark.parametrize("reg_lambda", [0, 0.01])
def test_optimum(layout, objective, n_outputs, reg_lambda):
    random = np.random.default_rng(0)
    x, y = problem(objective, n_outputs, p=500)
    x[:, 20], x[:, 21] = 0, 0.3
    weights = random.integers(0, 3, 300).astype(float)
    margins = random.normal(size=(300, n_outputs)) / 5
    model = mb.gblinear(
        layout(x),
        y,
        objective=objective,
        alpha=0.01,
        reg_lambda=reg_lambda,
        sample_weight=weights,
        base_margin=margins,
    )
    assert_optimal(model, x, y, 0.01, reg_lambda, weights, margins)
    assert not model.weights[20:22].any()
    assert (model.weights != 0).mean() < 0.3


@pytest.mark.parametrize(("objective", "n_outputs"), CASES)
def test_order_of_genes(objective, n_outputs):
    x, y = problem(objective, n_outputs, p=300)
    options = {"objective": objective, "alpha": 0.01, "reg_lambda": 0.001}
    order = np.random.default_rng(0).permutation(300)
    model, shuffled = mb.gblinear(x, y, **options), mb.gblinear(x[:, order], y, **options)
    assert_array_equal(shuffled.weights != 0, model.weights[order] != 0)
    assert_allclose(shuffled.weights, model.weights[order], atol=1e-3)


@pytest.mark.parametrize("num_round", [None, 3])
def test_threads_change_nothing(num_round):
    x, signal = factor_data(0, n=10_000, p=60, k=11)
    options = {"objective": "multi:softprob", "alpha": 0.01, "num_round": num_round, "eta": 0.1}
    one, three = (mb.gblinear(x, signal.argmax(axis=1), n_jobs=n, **options) for n in (1, 3))
    assert one.weights.any()
    assert_array_equal(three.weights, one.weights)


def test_elastic_net():
    x, y = problem("reg:squarederror", 3, p=400)
    model = mb.gblinear(x, y, alpha=0.02, reg_lambda=0.03)
    theirs = ElasticNet(alpha=0.05, l1_ratio=0.4, tol=1e-12, max_iter=10**5).fit(x, y)
    assert_array_equal(model.weights != 0, theirs.coef_.T != 0)
    assert_allclose(model.weights, theirs.coef_.T, atol=1e-4)
    assert_allclose(model.predict(x), theirs.predict(x), atol=1e-4)
    loss = ((theirs.predict(x) - y) ** 2).sum() / 600
    penalty = 0.02 * np.abs(theirs.coef_).sum() + 0.015 * (theirs.coef_**2).sum()
    assert model.loss[-1] == pytest.approx(loss + penalty)


@pytest.mark.parametrize(
    ("objective", "n_outputs"), [("binary:logistic", 1), ("multi:softprob", 4)]
)
def test_elastic_net_logistic_regression(objective, n_outputs):
    x, y = problem(objective, n_outputs)
    model = mb.gblinear(x, y, objective=objective, alpha=0.005, reg_lambda=0.005)
    theirs = LogisticRegression(solver="saga", l1_ratio=0.5, alpha=3, tol=1e-9, max_iter=10**5)
    theirs.set_params(random_state=0).fit(x, y)
    assert_array_equal(model.weights != 0, theirs.coef_.T != 0)
    assert_allclose(model.weights, theirs.coef_.T, atol=2e-4)
    assert_allclose(model.bias, theirs.intercept_, atol=2e-4)


@pytest.mark.parametrize("alpha", [0, 0.02])
def test_least_squares_on_awkward_features(layout, alpha):
    x, y = factor_data(0, n=2000, p=30)
    x[:, 20], x[:, 21], x[:, 22], x[:, 23] = 0, 0.3, x[:, 1] - x[:, 2], x[:, 3] + 1e6
    y[:, 1], y[:, 2] = x[:, 5] + 1e4, 2.5
    margins = np.random.default_rng(0).normal(size=y.shape) * [1, 0, 0]
    options = {"alpha": alpha, "reg_lambda": 0.01, "base_margin": margins, "tol": 1e-6}
    model = mb.gblinear(layout(x), y, **options)
    total = alpha + 0.01
    theirs = Ridge(2000 * 0.01)
    if alpha:
        theirs = ElasticNet(total, l1_ratio=alpha / total, tol=1e-12, max_iter=10**5)
    theirs.fit(x, y - margins)
    assert model.converged
    assert not model.weights[20:22].any()
    assert_allclose(model.weights, theirs.coef_.T, atol=1e-5)
    assert_allclose(model.predict(x), theirs.predict(x), atol=1e-5)
    assert_allclose(mb.gblinear(layout(x * 0), y).bias, y.mean(axis=0))


def test_without_l1():
    x, y = problem("reg:squarederror", 1)
    model = mb.gblinear(x, y)
    expected = np.linalg.lstsq(np.column_stack([x, np.ones(300)]), y)[0]
    assert_allclose([*model.weights[:, 0], *model.bias], expected, atol=1e-5)
    x, y = problem("count:poisson", 1)
    model = mb.gblinear(x, y, objective="count:poisson", reg_lambda=0.1)
    assert_allclose(
        model.weights[:, 0], PoissonRegressor(alpha=0.1, tol=1e-10).fit(x, y).coef_, atol=1e-5
    )


@pytest.mark.parametrize("objective", ["multi:softprob", "binary:logistic"])
def test_fifty_clusters_one_of_five_cells(objective):
    adata = mb.datasets.simulate(2500, 600, 50, n_markers=4, genes_per_cell=100)
    y = adata.obs["cell_type"].cat.codes.to_numpy()
    keep = np.setdiff1d(np.arange(2500), np.flatnonzero(y == 7)[5:])
    x, y = adata.X[keep].log1p().astype(float), y[keep]
    y = y if objective == "multi:softprob" else np.eye(50)[y]
    model = mb.gblinear(x, y, objective=objective, alpha=5e-4)
    assert_optimal(model, x, y, 5e-4)
    assert model.weights[:, 7].any()


@pytest.mark.parametrize("alpha", [0, 1e-5, 1e-2])
def test_separable(alpha):
    y = np.arange(90) % 3
    x = np.random.default_rng(0).random((90, 20))
    x[:, :3] += 3 * np.eye(3)[y]
    model = mb.gblinear(x, y, objective="multi:softprob", alpha=alpha)
    assert model.converged
    assert_array_equal(model.predict(x).argmax(axis=1), y)
    if alpha:
        assert_optimal(model, x, y, alpha)


@pytest.mark.parametrize(("objective", "n_outputs"), CASES)
def test_shift_and_scale(objective, n_outputs):
    x, y = problem(objective, n_outputs)
    far = (3 * x + 1e4).astype(np.float32)
    x = far.astype(float) - 1e4
    model = mb.gblinear(x, y, objective=objective, alpha=0.01)
    shifted = mb.gblinear(far, y, objective=objective, alpha=0.01)
    assert_optimal(shifted, far.astype(float), y, 0.01)
    assert_allclose(shifted.predict(far), model.predict(x), atol=1e-3)
    small = mb.gblinear(x * 1e-4, y, objective=objective, alpha=1e-6)
    assert_allclose(small.predict(x * 1e-4), model.predict(x), atol=1e-3)


def test_empty_models():
    x, y = problem("binary:logistic", 1)
    for model in (
        mb.gblinear(x, y, objective="binary:logistic", alpha=10),
        mb.gblinear(x * 0, y, objective="binary:logistic"),
    ):
        assert not model.weights.any()
        assert_allclose(model.predict(x), y.mean(), atol=1e-4)
    assert_allclose(mb.gblinear(x, np.full(300, 2.5), alpha=0.1).predict(x), 2.5)


def test_it_says_when_it_falls_short():
    with pytest.warns(mb.ConvergenceWarning, match="did not converge"):
        model = mb.gblinear(*problem("reg:squarederror", 1), alpha=1e-3, max_rounds=3)
    assert model.converged is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "reg:linear"}, "objective"),
        ({"alpha": -1}, "alpha"),
        ({"eta": 0}, "eta"),
        ({"num_round": 0}, "num_round"),
        ({"objective": "binary:logistic"}, "between 0 and 1"),
        ({"objective": "count:poisson"}, "between 0"),
        ({"objective": "multi:softprob"}, "classes"),
        ({"sample_weight": np.zeros(300)}, "sample_weight"),
        ({"base_margin": [1, 2]}, "base_margin"),
        ({"X": np.full((300, 2), np.nan)}, "NaN"),
    ],
)
def test_bad_arguments(options, message):
    x, y = problem("reg:squarederror", 1)
    with pytest.raises(ValueError, match=message):
        mb.gblinear(**{"X": x, "y": y, **options})
