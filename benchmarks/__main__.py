"""Run markerboost and its peers side by side, and print a Markdown table for each section."""

import argparse
import os
import pkgutil
import platform
import sys
import time
import traceback
from importlib.metadata import version
from pathlib import Path

from .processes import in_new_process, revision
from .runner import run_section
from .table import PAGES, fill_page

#: The folder of each section.
SECTIONS = {
    module.name: folder
    for folder in PAGES
    for module in pkgutil.iter_modules([Path(__file__).with_name(folder)])
}
ON_REQUEST = ("against", "atlas")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "words",
        nargs="*",
        metavar="SECTION|FILE",
        help=f"sections to run, from {', '.join(SECTIONS)}; or {' or '.join(PAGES)} for those of "
        f"one page (default: all but {' and '.join(ON_REQUEST)}); and labelled .h5ad files "
        "of raw counts",
    )
    parser.add_argument("--groupby", default="cell_type", help="the label column of the files")
    parser.add_argument("--against", metavar="REV", help="time this checkout against a commit")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="fill the tables of the manual")
    mode.add_argument("--small", action="store_true", help="simulate little, to check that it runs")
    arguments = parser.parse_intermixed_args()

    arguments.files = [Path(word) for word in arguments.words if word not in SECTIONS | PAGES]
    for path in arguments.files:
        if not path.is_file():
            parser.error(f"{path} is neither a section nor a file")
    usual = [name for name in SECTIONS if name not in ON_REQUEST]
    named = [word for word in arguments.words if word in SECTIONS]
    named += [name for name in usual if SECTIONS[name] in arguments.words]
    arguments.sections = named or (["against"] if arguments.against else usual)
    if "against" in named and not arguments.against:
        parser.error("the section `against` needs --against REV")
    return arguments


def machine():
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numba", "numpy", "scanpy"))
    system = f"{platform.system()} on {platform.machine()}"
    cores = os.process_cpu_count()
    return f"{system}, {cores} cores, Python {platform.python_version()}, {libraries}."


def main():
    arguments = parse_arguments()
    failed = []
    print(machine())
    with revision(arguments.against) as other:
        options = arguments.files, arguments.groupby, arguments.small, other
        for name in arguments.sections:
            print(f"\n## {name}\n", flush=True)
            start = time.monotonic()
            try:
                # So that no section finds the memory, threads or kernels of another.
                table = in_new_process(run_section, SECTIONS[name], name, *options)
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            print(f"\n({time.monotonic() - start:.0f} s)")
            if arguments.write and table:
                page = PAGES[SECTIONS[name]]
                fill_page("machine", machine(), page)
                if not fill_page(name, table, page):
                    print("The page has no place for this table.")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


main()
