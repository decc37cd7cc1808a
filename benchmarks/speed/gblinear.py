"""The linear booster beside glmnet, XGBoost and scanpy's logistic regression."""

import shutil
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xgboost
from scipy import io, special

import markerboost as mb

from ..inputs import LABELS, log_normalised
from ..peers import ranking
from ..table import duration, row, shape, speed
from ..timing import seconds

SOFTMAX = {"objective": "multi:softprob", "alpha": 0.01, "reg_lambda": 0.001}
ROUNDS = 10


def arrays(adata):
    return adata.X, adata.obs[LABELS].cat.codes.to_numpy()


def objective(x, y, weights, bias):
    loss = -special.log_softmax(x @ weights + bias, axis=1)[np.arange(len(y)), y].mean()
    l1 = SOFTMAX["alpha"] * np.abs(weights).sum()
    return loss + l1 + SOFTMAX["reg_lambda"] / 2 * (weights**2).sum()


def glmnet(x, y):
    """Its seconds, without R's start and the reading of the data, and its objective."""
    with TemporaryDirectory() as folder:
        io.mmwrite(Path(folder, "x.mtx"), x.astype(float))
        np.savetxt(Path(folder, "y.txt"), y, "%d")
        script = Path(__file__).with_name("glmnet.R")
        command = ["Rscript", script, folder, str(SOFTMAX["alpha"]), str(SOFTMAX["reg_lambda"])]
        took = float(subprocess.check_output(command))
        table = np.loadtxt(Path(folder, "weights.txt"))
    return took, objective(x, y, table[1:], table[0])


def shotgun(x, y):
    n_classes = int(y.max()) + 1
    params = {"booster": "gblinear", "updater": "shotgun", "num_class": n_classes, "eta": 0.5}
    data = xgboost.DMatrix(x, y, base_margin=np.zeros((len(y), n_classes)))
    xgboost.train(params | SOFTMAX, data, ROUNDS)


def optimum_row(name, x, y):
    fit = partial(mb.gblinear, x, y, **SOFTMAX)
    mine = seconds(fit)
    model = fit()
    job = f"The optimum, `{name}` (objective {objective(x, y, model.weights, model.bias):.6f})"
    if not shutil.which("Rscript"):
        return row(job, duration(mine), "glmnet not run: no `Rscript` on the path")
    theirs, value = glmnet(x, y)
    return speed(job, mine, f"glmnet ({value:.6f})", theirs, 2)


def run(inputs):
    # glmnet takes long, so it gets only the smallest files that hold a transcriptome.
    files = {name: inputs.counts(name) for name in inputs.names}
    names = [name for name, adata in files.items() if adata.n_vars > 5000 and adata.n_obs > 1000]
    for name in sorted(names, key=lambda name: files[name].n_obs)[:2]:
        yield optimum_row(name, *arrays(log_normalised(files[name])))

    adata = log_normalised(inputs.simulated())
    x, y = arrays(adata)
    yield speed(
        f"{ROUNDS} fixed rounds, {shape(adata)}",
        seconds(partial(mb.gblinear, x, y, num_round=ROUNDS, **SOFTMAX)),
        "XGBoost's `shotgun`",
        seconds(partial(shotgun, x, y)),
        target=2,
    )
    yield speed(
        f"`tl.gblinear`, {shape(adata)}",
        seconds(partial(mb.tl.gblinear, adata, LABELS)),
        "scanpy's `logreg`",
        seconds(partial(ranking, adata, "logreg")),
        target=10,
    )
