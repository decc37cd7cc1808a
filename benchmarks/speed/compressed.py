"""A backed gzip file, as public atlases come, beside reading all of it into memory."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad

import markerboost as mb

from ..calls import fitted
from ..table import cost, shape
from ..timing import seconds


def run(inputs):
    with TemporaryDirectory() as folder:
        path = Path(folder, "cells.h5ad")
        inputs.simulated(60_000, n_groups=30).write_h5ad(path, compression="gzip")
        read = seconds(partial(ad.read_h5ad, path))
        adata = ad.read_h5ad(path, backed="r")
        fit = seconds(partial(fitted, adata))
        yield cost(f"`tl.allboost`, {shape(adata)}", fit, "read", read, 1.25)
        both = fit + seconds(partial(mb.tl.evaluate, adata))
        yield cost("The same with `tl.evaluate`", both, "read", read, 3)
        adata.file.close()
