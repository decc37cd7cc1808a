"""This checkout beside another commit, on the same files and in turn."""

from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad

from ..calls import CALLS, first_runs, on_disk
from ..inputs import log_normalised
from ..processes import CHECKOUT, in_new_process
from ..table import duration, shape
from ..timing import once

IN_MEMORY = "tl.allboost", "tl.stability", "tl.evaluate", "tl.gblinear", "tl.panel"
TURNS = 2


def in_memory(path):
    adata = log_normalised(ad.read_h5ad(path))
    calls = [CALLS[name](adata) for name in IN_MEMORY]
    # The best of as many runs on both sides, since a first one also pays for fresh memory.
    return [min(once(call) for _ in range(3)) for call in calls]


def run(inputs):
    def compare(job, ours, theirs, note=("", "")):
        return {
            "Job": job,
            "This checkout": duration(ours) + note[0],
            inputs.other.name: duration(theirs) + note[1],
            "Speed": f"{theirs / ours:.2f}x",
        }

    def both(function, *arguments):
        return [in_new_process(function, *arguments, code=code) for code in codes]

    with TemporaryDirectory() as folder:
        codes = [
            code._replace(kernels=f"{folder}/kernels-{n}")
            for n, code in enumerate([CHECKOUT, inputs.other])
        ]
        sample, plain, gzip = (Path(folder, f"{name}.h5ad") for name in ("sample", "plain", "gzip"))
        inputs.simulated(3000, 15_000, 8).write_h5ad(sample)
        adata = inputs.simulated()
        adata.write_h5ad(plain)
        adata.write_h5ad(gzip, compression="gzip")

        jobs = "Compiling, the first fit", "Compiling, an analysis"
        yield from map(compare, jobs, *both(first_runs, sample), strict=True)

        # The best of the turns, since whatever else the machine does only adds time.
        turns = zip(*[both(in_memory, plain) for _ in range(TURNS)], strict=True)
        best = [map(min, zip(*times, strict=True)) for times in turns]
        jobs = [f"`{name}`, {shape(adata)}" for name in IN_MEMORY]
        yield from map(compare, jobs, *best, strict=True)

        for name, path in (("tl.allboost", plain), ("tl.stability", plain), ("tl.allboost", gzip)):
            turns = zip(*[both(on_disk, name, path, sample) for _ in range(TURNS)], strict=True)
            ours, theirs = map(min, turns)
            reads = [f", {each.reads:.1f} reads" for each in (ours, theirs)]
            yield compare(f"`{name}`, backed, {path.stem}", ours.seconds, theirs.seconds, reads)
