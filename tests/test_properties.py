"""What must hold for every fitting call, on random small data sets.

`PROPERTY_SEEDS=50 pytest tests/test_properties.py` searches further than the default of one each.
"""

import multiprocessing
import os
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from threading import Event

import anndata as ad
import dask.array
import numpy as np
import pandas as pd
import pytest
from conftest import CONTAINERS
from numpy.testing import assert_array_equal
from scipy import sparse, special

import markerboost as mb


@pytest.fixture(params=range(int(os.environ.get("PROPERTY_SEEDS", 1))))
def random(request):
    """Each test has a stream of its own, so that together they see many data sets."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def data(random):
    """Uneven groups and correlated genes. The values are continuous, so no two genes tie."""
    n_groups, n_genes = random.integers(2, 6), random.integers(15, 90)
    labels = random.permutation(np.repeat(np.arange(n_groups), random.integers(20, 70, n_groups)))
    n_cells, donors = len(labels), random.integers(4, size=len(labels))
    effects = random.normal(0, 1.5, (n_groups, n_genes)) * (random.random(n_genes) < 0.6)
    shared = random.normal(size=(n_cells, 2)) @ random.normal(0, 0.4, (2, n_genes))
    rates = np.exp(effects[labels] + shared + random.normal(-0.5, 0.7, n_genes))
    x = np.log1p(random.poisson(rates.clip(max=50)) * random.uniform(0.5, 1.5, rates.shape))
    x[:, random.integers(n_genes)] = 0
    obs = {
        "group": pd.Categorical.from_codes(labels, [f"γ/{k}" for k in range(n_groups)]),
        "donor": pd.Categorical.from_codes(donors, list("abcd")),
        "score": x[:, :6] @ random.normal(size=6) + random.normal(size=n_cells),
        "time": x[:, 4:12].sum(axis=1) + random.normal(size=n_cells),
    }
    return ad.AnnData(
        sparse.csr_matrix(x),
        obs=pd.DataFrame(obs, index=[f"c{i}" for i in range(n_cells)]),
        var=pd.DataFrame(index=[f"g{j}" for j in range(n_genes)]),
    )


def with_matrix(adata, matrix):
    return ad.AnnData(matrix, obs=adata.obs.copy(), var=adata.var.copy())


def by_gene(adata, values):
    return {"genes": pd.DataFrame(values, adata.var_names).rename_axis("names").reset_index()}


def targets(adata):
    return adata.obs[["score", "time"]].to_numpy()


def array_allboost(adata, n_jobs=None):
    return by_gene(adata, mb.allboost(adata.X, targets(adata), stepno=40, n_jobs=n_jobs).T)


def array_gblinear(adata, n_jobs=None):
    y = adata.obs["group"] == "γ/0"
    options = {"objective": "binary:logistic", "alpha": 0.02, "reg_lambda": 0.01, "tol": 1e-8}
    return by_gene(adata, mb.gblinear(adata.X, y, n_jobs=n_jobs, **options).weights)


def array_stability(adata, n_jobs=None):
    result = mb.stability_selection(adata.X, targets(adata), n_subsamples=6, n_jobs=n_jobs)
    return by_gene(adata, result.frequency)


def read(adata, *readers):
    return {name: getattr(mb.get, f"{name}_df")(adata, key="fit") for name in readers}


def signatures(tool, by, adata, n_jobs=None, **options):
    tool(adata, by, key_added="fit", n_jobs=n_jobs, **options)
    return read(adata, "markers", "summary", "path", "alternatives")


allboost = partial(signatures, mb.tl.allboost, "group")


def gblinear(adata, n_jobs=None, **options):
    mb.tl.gblinear(adata, "group", key_added="fit", n_jobs=n_jobs, **{"n_genes": 4, **options})
    # Only the end of the path is solved closely, so a gene may enter a step sooner or later.
    tables = read(adata, "markers", "summary", "alternatives")
    return tables | {"markers": tables["markers"].drop(columns="step")}


def panel(adata, n_jobs=None):
    mb.tl.panel(adata, "group", n_genes=6, key_added="fit", n_jobs=n_jobs)
    genes = mb.get.panel_df(adata, key="fit")
    return {"genes": genes[["names", "gain"]].reset_index(names="place")}


def panel_scores(adata, n_jobs=None):
    panel(adata, n_jobs)
    return read(adata, "panel_scores")


def stability(fit, adata, n_jobs=None, **options):
    fit(adata, n_jobs)
    mb.tl.stability(adata, key="fit", n_subsamples=4, n_jobs=n_jobs, **options)
    return read(adata, "stability", "summary")


def evaluate(fit, adata, n_jobs=None, **options):
    fit(adata, n_jobs)
    mb.tl.evaluate(adata, key="fit", n_folds=2, n_jobs=n_jobs, **options)
    confusion = mb.get.confusion_df(adata, key="fit").rename_axis(index="group", columns="other")
    return {"confusion": confusion.unstack().reset_index(), **read(adata, "summary")}


def annotate(adata, n_jobs=None):
    allboost(adata, n_jobs)
    model = mb.get.model(adata, key="fit", n_jobs=n_jobs)
    mb.tl.annotate(adata, model, key_added="label", n_jobs=n_jobs)
    labels = adata.obs[["label", "label_confidence"]].astype({"label": str})
    return {"labels": labels.reset_index(names="names")}


#: Each fits an AnnData, and returns its result as tables.
CALLS = {
    "array_allboost": array_allboost,
    "array_gblinear": array_gblinear,
    "array_stability": array_stability,
    "allboost": allboost,
    "allboost_adjusted": partial(allboost, covariates="donor", direction="both", stepno=50),
    "allboost_cv": partial(allboost, stepno="cv"),
    "gblinear": gblinear,
    "gblinear_adjusted": partial(gblinear, covariates="donor", objective="binary:logistic"),
    "programs": partial(signatures, mb.tl.programs, ["score", "time"]),
    "panel": panel,
    "panel_scores": panel_scores,
    "stability": partial(stability, allboost),
    "stability_gblinear": partial(stability, gblinear),
    "stability_donors": partial(stability, allboost, sample_key="donor"),
    "evaluate": partial(evaluate, allboost),
    "evaluate_gblinear": partial(evaluate, gblinear),
    "annotate": annotate,
}
ON_ANNDATA = [name for name in CALLS if not name.startswith("array")]
# Arrays have no names for their cells, which are thus drawn by position.
BY_POSITION = {"array_stability"}

#: How closely the columns that an iterative solver may have made are settled.
ITERATIVE = {"coefficient": 3e-4, "importance": 3e-4, "label_confidence": 1e-5}


def calls(names=CALLS, but=()):
    names = [name for name in names if name not in but]
    return pytest.mark.parametrize("call", [CALLS[name] for name in names], ids=names)


def in_order(table):
    table = table.copy()
    if "confused_with" in table:
        table["confused_with"] = [sorted(names.split("; ")) for names in table["confused_with"]]
    keys = [key for key in ("group", "other", "names", "alternative", "step") if key in table]
    return table.sort_values(keys, kind="stable").reset_index(drop=True)


def assert_same(found, expected, *, exact=False):
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        ordered = in_order(found[name])
        assert ordered.shape == table.shape
        for column, values in in_order(table).items():
            close = {"rtol": 1e-6, "atol": ITERATIVE.get(column, 1e-7)}
            close = {"check_exact": True} if exact else close
            pd.testing.assert_series_equal(ordered[column], values, obj=column, **close)


@pytest.fixture
def cut(set_memory, random):
    """Call it to cut the matrix into a random number of blocks from then on."""
    return partial(set_memory, int(random.integers(25_000, 200_000)))


@calls(but=BY_POSITION)
def test_order_of_cells(call, data, random):
    assert_same(call(data[random.permutation(data.n_obs)].copy()), call(data))


@calls()
def test_order_of_genes(call, data, random):
    assert_same(call(data[:, random.permutation(data.n_vars)].copy()), call(data))


@calls(ON_ANNDATA)
def test_order_of_categories(call, data, random):
    other = data.copy()
    for column in ("group", "donor"):
        order = np.roll(data.obs[column].cat.categories, 1)
        other.obs[column] = data.obs[column].cat.reorder_categories(order)
    assert_same(call(other), call(data))


@calls()
def test_containers(call, data, random):
    expected = call(data.copy())
    for name in ["dense", "csc", random.choice(list(CONTAINERS))]:
        assert_same(call(with_matrix(data, CONTAINERS[name](data.X.toarray()))), expected)


@calls()
def test_blocks_and_threads(call, data, cut):
    whole = call(data.copy())
    cut()
    serial = call(data.copy(), n_jobs=1)
    assert_same(serial, whole)
    assert_same(call(data, n_jobs=3), serial, exact=True)


# A shift changes which cells count as detected, and the tails that the noise filter allows for.
UNFILTERED = {"min_fraction": 0, "noise_level": None}
SCALE_FREE = {
    "array_allboost": array_allboost,
    "array_stability": array_stability,
    "allboost": partial(allboost, **UNFILTERED),
    "programs": partial(CALLS["programs"], **UNFILTERED),
    "stability": partial(stability, partial(allboost, **UNFILTERED)),
}
SHIFT_FREE = SCALE_FREE | {
    "array_gblinear": array_gblinear,
    "gblinear": partial(gblinear, **UNFILTERED),
    "panel": panel,
}


def chosen(tables):
    table = in_order(next(iter(tables.values())))
    if 0 in table:
        return (table.set_index("names") != 0).to_numpy().tolist()
    return table.filter(["group", "names", "step", "place", "frequency"]).to_numpy().tolist()


@pytest.mark.parametrize("call", SHIFT_FREE.values(), ids=SHIFT_FREE)
def test_shifting_genes_changes_no_choice(call, data, random):
    shifted = data.X.toarray() + random.uniform(0, 3, data.n_vars)
    assert chosen(call(with_matrix(data, shifted))) == chosen(call(data))


# What log values mean depends on their scale, so the filters that undo the logarithm are off.
@pytest.mark.parametrize(
    "call",
    [*SCALE_FREE.values(), partial(allboost, noise_level=None)],
    ids=[*SCALE_FREE, "filtered"],
)
def test_scaling_genes_changes_no_boosted_choice(call, data, random):
    scaled = data.X.toarray() * 10 ** random.uniform(-3, 0.3, data.n_vars)
    assert chosen(call(with_matrix(data, scaled))) == chosen(call(data))


def assert_never_rises(loss):
    assert len(loss) > 1
    assert np.diff(loss).max() <= 1e-9 * abs(loss[0])


def squared_errors(x, y, path):
    return ((y - y.mean() - path @ (x - x.mean(axis=0)).T) ** 2).sum(axis=1)


def stored_path(adata, group):
    """Steps × genes, from the empty model on."""
    steps = mb.get.path_df(adata, group, key="fit")
    wide = steps.pivot(index="step", columns="names", values="coefficient").ffill()
    return np.vstack([np.zeros(adata.n_vars), wide.reindex(columns=adata.var_names).fillna(0)])


def test_the_loss_of_boosting_never_rises(data, random):
    x = data.X.toarray()
    options = {"stepno": 80, "nu": random.uniform(0.02, 1), "csf": random.uniform(0.5, 1.5)}
    _, history = mb.allboost(x, targets(data), return_history=True, **options)
    for y, path in zip(targets(data).T, history.beta_path, strict=True):
        assert_never_rises(squared_errors(x, y, path))
    allboost(data, noise_level=None, **options)
    for group in data.obs["group"].cat.categories:
        y = (data.obs["group"] == group).to_numpy(float)
        assert_never_rises(squared_errors(x, y / y.std(), stored_path(data, group)))


@pytest.mark.parametrize(
    "objective", ["reg:squarederror", "binary:logistic", "multi:softprob", "count:poisson"]
)
def test_the_loss_of_gblinear_never_rises(objective, data, random):
    codes = data.obs["group"].cat.codes.to_numpy()
    y = codes == 0 if objective == "binary:logistic" else codes
    options = {"alpha": 10 ** random.uniform(-3, -1.5), "reg_lambda": random.choice([0, 0.01])}
    assert_never_rises(mb.gblinear(data.X, y, objective=objective, **options).loss)


def test_the_loss_never_rises_as_the_penalty_falls(data):
    gblinear(data, objective="binary:logistic", n_genes=8, reg_lambda=0, noise_level=None)
    x, labels = data.X.toarray(), data.obs["group"]
    weights = 1 / labels.map(labels.value_counts()).to_numpy(float)
    for group in labels.cat.categories:
        y = (labels == group).to_numpy()
        own = weights / np.where(y, weights[y].sum(), weights[~y].sum())
        margins = stored_path(data, group) @ x.T
        # The bias is not stored, so each step gets its best one.
        low, high = np.full((2, len(margins), 1), [[[-100.0]], [[100.0]]])
        for _ in range(50):
            bias = (low + high) / 2
            over = (special.expit(margins + bias) - y) @ own[:, None] > 0
            low, high = np.where(over, low, bias), np.where(over, bias, high)
        assert_never_rises(np.logaddexp(0, np.where(y, -1, 1) * (margins + bias)) @ own)


def assert_same_entry(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            assert_same_entry(found[name], value)
    else:
        assert_array_equal(found, expected)


@calls(ON_ANNDATA, but={"panel_scores", "stability_gblinear", "evaluate_gblinear"})
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore:.*[Zz]arr.*:UserWarning")  # anndata on its choice of format
def test_results_survive_a_save(call, kind, data, tmp_path):
    call(data)
    getattr(data, f"write_{kind}")(tmp_path / "saved")
    saved = getattr(ad, f"read_{kind}")(tmp_path / "saved")
    assert_same_entry(saved.uns["fit"], data.uns["fit"])
    for slot in ("varm", "obsm"):
        assert_same_entry(dict(getattr(saved, slot)), dict(getattr(data, slot)))
    assert_same(read(saved, "markers", "summary"), read(data, "markers", "summary"), exact=True)


def test_threads_of_the_caller(data, cut):
    cut()
    expected = [call(data.copy()) for call in CALLS.values()]
    with ThreadPoolExecutor(3) as pool:
        running = [pool.submit(call, data.copy()) for call in CALLS.values()]
    for future, tables in zip(running, expected, strict=True):
        assert_same(future.result(), tables, exact=True)


def assert_a_child_gets(expected, fit):
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same(fit(), expected))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
class TestFork:
    @calls(["allboost", "gblinear", "panel", "stability", "annotate"])
    def test_after_a_fit(self, call, data, cut):
        cut()
        assert_a_child_gets(call(data.copy()), lambda: call(data))

    @calls(["allboost", "gblinear"])
    def test_while_another_thread_fits(self, call, data, cut):
        cut()
        expected, done = call(data.copy()), Event()

        def keep_fitting(own):
            while not done.is_set():
                call(own)

        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(keep_fitting, data.copy())
            try:
                for _ in range(4):
                    assert_a_child_gets(expected, lambda: call(data))
            finally:
                done.set()
            other.result()

    @pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
    def test_with_a_file_open(self, layout, data, cut, tmp_path):
        cut()
        with_matrix(data, CONTAINERS[layout](data.X.toarray())).write_h5ad(tmp_path / "a.h5ad")
        backed = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
        with closing(backed.file):
            assert_a_child_gets(allboost(backed), lambda: allboost(backed))

    def test_with_dask(self, data):
        lazy = with_matrix(data, dask.array.from_array(data.X.toarray(), chunks=(30, -1)))
        # dask's own pool of threads does not survive a fork.
        with dask.config.set(scheduler="synchronous"):
            assert_a_child_gets(allboost(lazy), lambda: allboost(lazy))
