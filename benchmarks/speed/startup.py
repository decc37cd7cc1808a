"""What a new environment and a new process cost."""

from pathlib import Path
from tempfile import TemporaryDirectory

from ..calls import first_runs
from ..processes import CHECKOUT, in_new_process
from ..table import duration


def run(inputs):
    with TemporaryDirectory() as folder:
        path = Path(folder, "counts.h5ad")
        inputs.simulated(3000, 15_000, 8).write_h5ad(path)
        code = CHECKOUT._replace(kernels=folder)
        for job in ("A new environment, which compiles", "A new process, which loads the kernels"):
            fit, analysis = in_new_process(first_runs, path, code=code)
            yield {"Wait": job, "The first fit": duration(fit), "An analysis": duration(analysis)}
