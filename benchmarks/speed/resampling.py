"""What stability selection and held-out scores of `tl.allboost` cost."""

from functools import partial

import structboost

from ..calls import CALLS
from ..inputs import log_normalised
from ..peers import structboost_arrays
from ..table import cost, shape, speed
from ..timing import seconds

MOST_FITS = 10
PEER_SUBSAMPLES = 3


def run(inputs):
    adata = log_normalised(inputs.simulated())
    times = {name: seconds(CALLS[name](adata)) for name in ("tl.stability", "tl.evaluate")}
    fit = seconds(CALLS["tl.allboost"](adata))
    for name, took in times.items():
        yield cost(f"`{name}`, {shape(adata)}", took, "fit", fit, MOST_FITS)
    peer = partial(structboost.stability_selection, n_subsamples=PEER_SUBSAMPLES, seed=0)
    theirs = seconds(partial(peer, *structboost_arrays(adata))) * 100 / PEER_SUBSAMPLES
    job = f"`tl.stability`, {shape(adata)}"
    yield speed(job, times["tl.stability"], "structboost", theirs, 100)
