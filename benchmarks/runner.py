"""One section, in the process that was started for it."""

from importlib import import_module

from .table import markdown


def run_section(folder, name, *options):
    """Print its table as it grows, and return it."""
    # Imported here, so that the first process stays small: a child inherits its peak memory.
    from .inputs import Inputs

    lines = []
    for line in markdown(import_module(f"benchmarks.{folder}.{name}").run(Inputs(*options))):
        print(line, flush=True)
        lines.append(line)
    return "\n".join(lines)
