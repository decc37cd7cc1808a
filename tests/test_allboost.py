"""The array function, against structboost and against a full scan."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import structboost
from helpers import factor_data, full_scan
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import markerboost as mb

START = np.random.default_rng(1).normal(size=(3, 300)) * (np.arange(300) % 7 == 0) / 10
OPTIONS = {
    "defaults": {},
    "long": {"stepno": 150},
    "medium": {"stepno": 60, "nu": 0.2},
    "full_steps": {"nu": 1.0},
    "reinforcing": {"csf": 1.4},
    "dependent": {"independent": False},
    "mandatory": {"mandatory_features": np.array([21, 3])},
    "per_target": {"mandatory_features": [np.array([1]), np.array([], int), np.array([5, 99])]},
    "ridge": {"mandatory_features": np.array([21, 3]), "mandatory_ridge": 0.4},
    "start": {"beta_init": START},
    "everything": {
        "mandatory_features": np.array([21, 3]),
        "mandatory_ridge": np.linspace(0, 9, 300),
        "beta_init": START,
        "independent": False,
        "stepno": 40,
    },
    "ridge_and_start": {
        "mandatory_features": np.array([21, 3]),
        "mandatory_ridge": 0.4,
        "beta_init": START,
    },
}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
@pytest.mark.parametrize("center", [True, False])
def test_matches_structboost(layout, options, center):
    x, y = factor_data(0)
    beta, history = structboost.allboost(
        x - center * x.mean(axis=0), y, return_history=True, **options
    )
    for extra in ({}, {"return_covcache": True}, {"covcache": mb.compute_covariance_cache(x)}):
        ours = mb.allboost(layout(x), y, center=center, return_history=True, **options, **extra)
        assert_array_equal(ours[1].selection, history.selection)
        assert_allclose(ours[0], beta, rtol=0, atol=1e-10)
        assert_allclose(ours[1].beta_path, history.beta_path, rtol=0, atol=1e-10)


@pytest.fixture(params=["certified", "fetched"])
def allboost(request):
    """With a cache, the columns of the picks are fetched, as on long paths in wide data."""

    def cached(*arguments, **options):
        *results, _ = mb.allboost(*arguments, return_covcache=True, **options)
        return results if len(results) > 1 else results[0]

    return cached if request.param == "fetched" else mb.allboost


@pytest.mark.parametrize("seed", range(40))
def test_path_is_that_of_a_full_scan(allboost, seed):
    random = np.random.default_rng(seed)
    x, y = factor_data(seed, n=random.integers(30, 400), p=random.integers(50, 1500))
    y[:, 0] = random.normal(size=len(y))
    options = {
        "stepno": int(random.choice([3, 20, 20, 50, 120])),
        "nu": random.choice([0.03, 0.1, 0.5]),
        "csf": random.choice([0.5, 0.9, 1.1]),
    }
    beta, history = allboost(sparse.csr_array(x), y, return_history=True, **options)
    for t in range(3):
        expected, picks = full_scan(x, y[:, t], **options)
        assert history.selection[t].tolist() == picks
        assert_allclose(beta[t], expected, atol=1e-9)


@pytest.mark.parametrize("stepno", [20, 120])
def test_gene_that_only_matters_once_others_are_in(allboost, stepno):
    random = np.random.default_rng(0)
    signal, nuisance = random.normal(size=(2, 500))
    nuisance -= np.polyval(np.polyfit(signal, nuisance, 1), signal)
    x = signal[:, None] + nuisance[:, None] + 0.5 * random.normal(size=(500, 800))
    x[:, 400] = nuisance
    assert np.abs(np.corrcoef(x.T, signal)[-1, :-1]).argmin() == 400
    _, history = allboost(x, signal, stepno=stepno, return_history=True)
    assert 400 in history.selection
    assert history.selection[0].tolist() == full_scan(x, signal, stepno=stepno)[1]


@pytest.mark.parametrize("stepno", [20, 100])
def test_shift_and_scale_change_no_pick(allboost, layout, stepno):
    x, y = factor_data(2)
    scales = 10.0 ** np.random.default_rng(0).integers(-6, 6, x.shape[1])
    beta = allboost(x, y, stepno=stepno)
    assert_allclose(allboost(layout(x * scales), y, stepno=stepno) * scales, beta)
    assert_allclose(allboost(layout(x + 1e8), y + 1e6, stepno=stepno), beta, atol=1e-6)


def test_float32_with_a_large_mean(layout):
    x, y = factor_data(3)
    x = (x + 1e4).astype(np.float32)
    assert_allclose(mb.allboost(layout(x), y[:, 0])[0], full_scan(x.astype(float), y[:, 0])[0])


@pytest.mark.parametrize("center", [True, False])
def test_constant_features_are_never_picked(layout, center):
    x, y = factor_data(0)
    x[:, 0], x[:, 1] = 0, 0.1
    beta = mb.allboost(layout(x), y + 50, center=center, stepno=100)
    assert not beta[:, :2].any()
    assert np.isfinite(beta).all()


def test_a_constant_may_be_a_mandatory_intercept():
    x, y = factor_data(0)
    x[:, 0] = 1
    options = {"mandatory_features": np.array([0])}
    assert_allclose(
        mb.allboost(x, y, center=False, **options), structboost.allboost(x, y, **options)
    )
    assert_allclose(mb.allboost(x, y, **options), mb.allboost(x, y))


def test_ties_go_to_the_lowest_index(layout):
    x, y = factor_data(0, p=100)
    beta = mb.allboost(layout(np.hstack([x, 3 * x, x])), y, csf=1.0)
    assert not beta[:, 100:].any()
    assert_allclose(beta[:, :100], mb.allboost(x, y, csf=1.0))


def test_nothing_left_to_choose():
    x, y = factor_data(0)
    beta, history = mb.allboost(x[:, :3], y, mandatory_features=[0, 1, 2], return_history=True)
    assert (history.selection == -1).all()
    assert_allclose(beta.T, np.linalg.lstsq(x[:, :3] - x[:, :3].mean(axis=0), y)[0])
    assert_allclose(history.beta_path[:, -1], beta)
    for sourcemat, targets in [(x, np.full(len(x), 0.1)), (x * 0, y)]:
        for stepno in (20, 100):
            beta, history = mb.allboost(sourcemat, targets, stepno=stepno, return_history=True)
            assert not beta.any()
            assert (history.selection == -1).all()


def test_one_target_and_frames():
    x, y = factor_data(0)
    assert_allclose(mb.allboost(pd.DataFrame(x), pd.Series(y[:, 1])), mb.allboost(x, y)[[1]])


def test_cache_grows_and_knows_its_matrix():
    x, y = factor_data(0)
    beta, cache = mb.allboost(x, y[:, 0], return_covcache=True)
    held = len(cache)
    assert np.count_nonzero(beta) <= held < 100
    assert_allclose(mb.allboost(sparse.csc_array(x), y, covcache=cache), mb.allboost(x, y))
    assert len(cache) > held

    changed = x.copy()
    changed[200, 17] += 1e-9
    for other in (changed, x[::-1], x[:, ::-1], x[:, :-1]):
        with pytest.raises(ValueError, match="another matrix"):
            mb.allboost(other, y, covcache=cache)
    with pytest.raises(TypeError, match="compute_covariance_cache"):
        mb.allboost(x, y, covcache=x.T @ x)


def test_oversized_requests_are_refused():
    wide = sparse.random_array((20, 200_000), density=0.001, format="csr", random_state=0)
    with pytest.raises(ValueError, match=r"298\.0 GiB"):
        mb.compute_covariance_cache(wide)
    _, history = mb.allboost(wide, np.arange(20), stepno=6000, nu=1, return_history=True)
    with pytest.raises(ValueError, match="beta_path would need"):
        _ = history.beta_path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nu": 0}, "nu"), ({"nu": 1.5}, "nu"), ({"nu": np.nan}, "nu"), ({"csf": 0}, "csf"),
        ({"stepno": 0}, "stepno"), ({"stepno": 2.5}, "stepno"), ({"n_jobs": 0}, "n_jobs"),
        ({"mandatory_features": np.arange(300) < 2}, "boolean mask"),
        ({"mandatory_features": np.array([1.0])}, "integer"),
        ({"mandatory_features": np.array([300])}, "out of range"),
        ({"mandatory_features": np.array([-1])}, "out of range"),
        ({"mandatory_features": np.array([4, 4])}, "duplicate"),
        ({"mandatory_features": [np.array([4])]}, "3 targets"),
        ({"mandatory_features": np.array([0, 1, 2])}, r"\[0, 2\] are collinear"),
        ({"mandatory_ridge": -1}, "mandatory_ridge"),
        ({"beta_init": np.zeros((300, 3))}, "beta_init"),
        ({"targetmat": np.zeros(5)}, "240 cells"),
        ({"targetmat": np.full(240, np.nan)}, "targetmat holds NaN"),
        ({"sourcemat": np.zeros((240, 0))}, "no genes"),
        ({"sourcemat": np.zeros(240)}, "two dimensions"),
        ({"sourcemat": np.zeros((240, 2), complex)}, "real numbers"),
    ],
)  # fmt: skip
def test_bad_arguments(options, message):
    x, y = factor_data(0)
    x[:, 2] = 2 * x[:, 0] + 1e-9 * x[:, 5]
    with pytest.raises((ValueError, TypeError), match=message):
        mb.allboost(**{"sourcemat": x, "targetmat": y, **options})


def test_imports_neither_scanpy_nor_matplotlib():
    code = (
        "import sys, markerboost as mb; mb.allboost([[0, 1], [1, 0.5]], [0, 1]);"
        "print({'scanpy', 'matplotlib', 'anndata', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
