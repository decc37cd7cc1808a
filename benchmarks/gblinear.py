"""The linear booster beside XGBoost, glmnet, skglm and scikit-learn, all on two threads."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scanpy as sc
import skglm
import xgboost
from scipy import io, special
from sklearn.linear_model import LogisticRegression

import markerboost as mb

from .common import limited, log_normalised, peak_bytes, real, simulated, timed

THREADS = 2
SOFTMAX = {"objective": "multi:softprob", "alpha": 0.01, "reg_lambda": 0.001}


def arrays(adata):
    return adata.X, adata.obs["cell_type"].astype("category").cat.codes.to_numpy()


def softmax_objective(x, y, weights, bias):
    loss = -special.log_softmax(x @ weights + bias, axis=1)[np.arange(len(y)), y].mean()
    l1, l2 = SOFTMAX["alpha"], SOFTMAX["reg_lambda"]
    return loss + l1 * np.abs(weights).sum() + l2 / 2 * (weights**2).sum()


def run_xgboost(x, y, updater, rounds, options):
    params = {"booster": "gblinear", "updater": updater, "num_class": int(y.max()) + 1, "eta": 0.5}
    data = xgboost.DMatrix(x, y, base_margin=np.zeros((len(y), y.max() + 1)), nthread=THREADS)
    return xgboost.train(params | options | {"nthread": THREADS}, data, rounds)


def run_glmnet(x, y):
    """Its seconds, without R's start and the reading of the data, and its objective."""
    with tempfile.TemporaryDirectory() as folder:
        io.mmwrite(Path(folder, "x.mtx"), x.astype(float))
        np.savetxt(Path(folder, "y.txt"), y, "%d")
        script = Path(__file__).with_name("glmnet.R")
        command = ["Rscript", script, folder, str(SOFTMAX["alpha"]), str(SOFTMAX["reg_lambda"])]
        took = float(subprocess.run(command, capture_output=True, check=True).stdout)
        table = np.loadtxt(Path(folder, "weights.txt"))
    return took, softmax_objective(x, y, table[1:], table[0])


def to_the_optimum(report, job, x, y):
    def ours():
        return mb.gblinear(x, y, n_jobs=THREADS, **SOFTMAX)

    mine, model = timed(ours), ours()
    job = f"{job}, softmax (objective {softmax_objective(x, y, model.weights, model.bias):.6f})"
    if shutil.which("Rscript"):
        took, value = run_glmnet(x, y)
        report.speed(job, mine, f"glmnet ({value:.6f})", took, 2)
    else:
        report.row(job, "", "glmnet: not run, R is not installed")
    boosters = []
    took = timed(lambda: boosters.append(run_xgboost(x, y, "shotgun", 400, SOFTMAX)), budget=1)
    value = softmax_objective(x, y, *xgboost_weights(boosters[-1], y.max() + 1))
    report.speed(job, mine, f"XGBoost, 400 `shotgun` rounds ({value:.6f})", took, 50)


def xgboost_weights(booster, n_outputs):
    table = np.array(
        booster.get_dump(dump_format="text")[0].replace("bias:", "").replace("weight:", "").split(),
        float,
    )
    table = table.reshape(-1, n_outputs)
    return table[1:], table[0]


def one_target(report, job, x, y):
    alpha, y = 0.005, y == np.bincount(y).argmax()
    mine = timed(
        lambda: mb.gblinear(x, y, objective="binary:logistic", alpha=alpha, n_jobs=THREADS)
    )
    peers = {
        "skglm": skglm.SparseLogisticRegression(alpha=alpha),
        "liblinear": LogisticRegression(
            solver="liblinear", penalty="l1", C=1 / (alpha * len(y)), intercept_scaling=100
        ),
    }
    for name, peer in peers.items():
        peer.fit(x[:200], np.arange(200) % 2)
        report.speed(f"{job}, one binary target", mine, name, timed(lambda p=peer: p.fit(x, y)), 1)


def optimum(report, files, groupby):
    """On the first file alone: its peers take minutes."""
    for path in files[:1]:
        adata = real(path, groupby)
        sc.pp.filter_genes(adata, min_cells=3)
        x, y = arrays(log_normalised(adata))
        to_the_optimum(report, path.stem, x, y)
        one_target(report, path.stem, x, y)
    one_target(report, "CSR 20,000 × 20,000", *arrays(simulated()))


def fixed_rounds(report, files, groupby):
    x, y = arrays(simulated())
    job = "10 rounds, CSR 20,000 × 20,000, 20 classes"
    mine = timed(lambda: mb.gblinear(x, y, num_round=10, n_jobs=THREADS, **SOFTMAX))
    for updater, target in (("coord_descent", 8), ("shotgun", 2)):
        theirs = timed(lambda u=updater: run_xgboost(x, y, u, 10, SOFTMAX), budget=1)
        report.speed(job, mine, f"XGBoost `{updater}`", theirs, target)


def signatures(report, files, groupby):
    for n_cells, n_groups in ((20_000, 20), (100_000, 30)):
        adata = simulated(n_cells, n_groups=n_groups)
        job = f"`tl.gblinear`, CSR {n_cells:,} × 20,000, {n_groups} groups"

        def ours(adata=adata):
            mb.tl.gblinear(adata, "cell_type", n_jobs=THREADS)

        theirs, over = limited(
            lambda a=adata: sc.tl.rank_genes_groups(a, "cell_type", method="logreg"), 120
        )
        report.speed(job, timed(ours), "scanpy `logreg`", theirs, 10, over)
        report.memory(f"{job}, memory above the input", peak_bytes(ours), adata.X, 1)


SECTIONS = {"optimum": optimum, "rounds": fixed_rounds, "signatures": signatures}
