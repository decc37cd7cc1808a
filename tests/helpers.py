"""Plain reference implementations, and shorthands."""

import numpy as np
import pandas as pd

import markerboost as mb


def full_scan(x, y, *, stepno=20, nu=0.1, csf=0.9, allowed=None, sign=0, fixed=None):
    """Boosting as published: every gene against the actual residual at every step."""
    x, residual = x - x.mean(axis=0), y - y.mean()
    norms = (x**2).sum(axis=0)
    allowed = (norms > 0) & (True if allowed is None else allowed)
    rates, beta, picks = np.full(len(norms), nu), np.zeros(len(norms)), []
    for _ in range(stepno):
        if fixed is not None:
            columns = fixed - fixed.mean(axis=0)
            residual = residual - columns @ np.linalg.lstsq(columns, residual)[0]
        products = x.T @ residual
        open_ = allowed & (sign * products >= 0)
        if not open_.any():
            break
        j = np.argmax(np.where(open_, rates * products**2 / np.where(open_, norms, 1), -1))
        step = rates[j] * products[j] / norms[j]
        beta[j] += step
        residual = residual - step * x[:, j]
        rates[j] = 1 - (1 - rates[j]) ** csf
        picks.append(j)
    return beta, picks


def factor_data(seed, n=240, p=300, k=3):
    """Sparse, correlated predictors with no constant column, and targets that depend on a few."""
    random = np.random.default_rng(seed)
    rates = random.gamma(1, 0.5, (n, 5)) @ random.gamma(0.3, 1, (5, p)) + 0.1
    x = random.poisson(rates) * random.uniform(0.5, 1.5, (n, p))
    return x, x[:, :12] @ random.normal(size=(12, k)) + 2 * random.normal(size=(n, k))


def indicators(labels):
    columns = pd.get_dummies(labels).to_numpy(float)
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def fitted(adata, groupby="cell_type", tool=None, **options):
    """The markers of a fit to a copy."""
    return mb.get.markers_df((tool or mb.tl.allboost)(adata, groupby, copy=True, **options))


def assert_same_markers(a, b, rtol=1e-8):
    a, b = (t.sort_values("group", kind="stable").reset_index(drop=True) for t in (a, b))
    assert len(a)
    pd.testing.assert_frame_equal(a, b, rtol=rtol, check_dtype=False)


def reasons(adata, **options):
    return mb.get.summary_df(adata, **options).set_index("group")["reason"]
