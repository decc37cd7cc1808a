"""The folder of results: checked before the work, and filled only once every file is complete."""

import os
import shutil
import signal
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from .._report.page import Part, parts_of, render_page
from ._options import FIGURE_FORMATS, Options

REPORT = "report.html"


def _names(tables: str, figures: str, others: str) -> list[str]:
    return [
        *(f"{table}.csv" for table in tables.split()),
        *(f"{figure}.{suffix}" for figure in figures.split() for suffix in FIGURE_FORMATS),
        *others.split(),
    ]


# All that a command may write. One folder can serve them all, since they share only the report,
# which has a part for each in this order.
FILES = {
    "tree": _names("splits split_markers merged merged_names", "tree", "tree.xlsx"),
    "find": _names(
        "markers summary names genes alternatives paths stability confusion",
        "dotplot coefficients paths stability confusion",
        "markers.xlsx model.json",
    ),
    "responses": _names("responses response_summary", "responses", "responses.xlsx"),
    "panel": _names(
        "panel panel_summary panel_groups panel_scores panel_confusion",
        "panel panel_dotplot panel_confusion",
        "panel.xlsx panel_model.json",
    ),
    "annotate": _names("labels label_counts populations probabilities", "labels", "labels.xlsx"),
    "autoencoder": _names(
        "programs program_genes program_stability program_scores", "programs", "programs.xlsx"
    ),
}


class Folder:
    def __init__(self, command: str, options: Options) -> None:
        path = options.out
        self.command = command
        self.path = path
        self.options = options
        self.files = [path / name for name in FILES[command]]
        self.report = path / REPORT
        self._part: Part | None = None
        nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise click.ClickException(f"Cannot write to {path}: {nearest} is no writable folder.")
        existing = [file for file in [*self.files, self.report] if file.exists()]
        for source in options.inputs():
            in_store = path.resolve().is_relative_to(source.resolve()) and _is_store(source)
            if in_store or any(file.samefile(source) for file in existing):
                raise click.ClickException(
                    f"Writing to {path} would change the input {source}. Choose another --out."
                )
        self._earlier_files()

    def _earlier_parts(self) -> dict[str, Part]:
        """Those of the report in the folder, if the commands wrote it."""
        if not self.report.is_file():
            return {}
        parts = parts_of(self.report.read_text(encoding="utf-8", errors="replace"))
        return parts if parts.keys() <= FILES.keys() else {}

    def _earlier_files(self) -> list[Path]:
        """The files that this run would replace or remove, which needs --overwrite."""
        parts = self._earlier_parts()
        takes_report = self.command in parts if parts else not self.options.csv_only
        files = list(filter(os.path.lexists, self.files + [self.report] * takes_report))
        for file in files:
            if file.is_dir():
                raise click.ClickException(f"Cannot write {file}: a folder has that name.")
            if not self.options.overwrite:
                raise click.ClickException(
                    f"{file} exists. Pass --overwrite, or choose another --out."
                )
        return files

    def add_to_report(self, part: Part) -> None:
        """It is written with the drafts, among the parts that other commands have there by then."""
        self._part = part

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """A folder to write to, whose files replace the earlier results if all goes well."""
        # Not `tempfile`: on Windows, files would keep the owner-only rights of its folders.
        drafts = self.path / f".markerboost-{uuid.uuid4().hex[:8]}"
        # A scheduler ends a job with SIGTERM, which by default skips all cleaning up.
        with _on_sigterm(lambda number, _: sys.exit(128 + number)):
            try:
                drafts.mkdir(parents=True)
                yield drafts
                with _on_sigterm(signal.SIG_IGN):
                    self._publish(drafts)
            finally:
                shutil.rmtree(drafts, ignore_errors=True)

    def _publish(self, drafts: Path) -> None:
        # Another run may have finished in the meantime.
        earlier = self._earlier_files()
        parts = self._earlier_parts() | {self.command: self._part}
        kept = {name: found for name in FILES if (found := parts.get(name))}
        if kept and (self._part or self.report in earlier):
            (drafts / REPORT).write_text(render_page(kept), encoding="utf-8")
        written = [file for file in [*self.files, self.report] if (drafts / file.name).exists()]
        for file in written:
            (drafts / file.name).replace(file)
        # An earlier file would look like a result of this run.
        removed = [file for file in earlier if file not in written]
        for file in removed:
            file.unlink()
        _tell(f"Wrote to {self.path}", written)
        _tell("Replaced", [file for file in earlier if file in written])
        _tell("Removed, as left from an earlier run", removed)


def _is_store(path: Path) -> bool:
    """Results may lie beside a 10x matrix, but not within a zarr store."""
    return (path / "obs").is_dir()


def _tell(what: str, files: Iterable[Path]) -> None:
    if names := ", ".join(file.name for file in files):
        click.echo(f"{what}: {names}", err=True)


@contextmanager
def _on_sigterm(handler: Any) -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
