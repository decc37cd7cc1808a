"""The folder of results: checked before the work, and filled only once every file is complete."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from ._options import FIGURE_FORMATS, Options


def _names(tables: str, figures: str, others: str) -> list[str]:
    return [
        *(f"{table}.csv" for table in tables.split()),
        *(f"{figure}.{suffix}" for figure in figures.split() for suffix in FIGURE_FORMATS),
        *others.split(),
    ]


# All that a command may write. No name is shared, so that one folder can serve all three.
FILES = {
    "find": _names(
        "markers summary alternatives paths stability confusion",
        "dotplot coefficients paths stability confusion",
        "markers.xlsx model.json",
    ),
    "panel": _names("panel panel_groups panel_scores", "panel", "panel.xlsx panel_model.json"),
    "annotate": _names("labels label_counts probabilities", "", "labels.xlsx"),
}


class Folder:
    def __init__(self, command: str, options: Options, inputs: Iterable[Path | None]) -> None:
        """`inputs` are the files that the command reads besides its data."""
        path = options.out
        self.path = path
        self.overwrite = options.overwrite
        self.files = [path / name for name in FILES[command]]
        nearest = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise click.ClickException(f"Cannot write to {path}: {nearest} is no writable folder.")
        for source in filter(None, [options.data, *inputs]):
            inside = path.resolve().is_relative_to(source.resolve())
            if inside or any(file.exists() and file.samefile(source) for file in self.files):
                raise click.ClickException(
                    f"Writing to {path} would change the input {source}. Choose another --out."
                )
        self._check_free()

    def _check_free(self) -> None:
        for file in filter(os.path.lexists, self.files):
            if file.is_dir():
                raise click.ClickException(f"Cannot write {file}: a folder has that name.")
            if not self.overwrite:
                raise click.ClickException(
                    f"{file} exists. Pass --overwrite, or choose another --out."
                )

    @contextmanager
    def drafts(self) -> Iterator[Path]:
        """A folder to write to, whose files replace the earlier results if all goes well."""
        # Not `tempfile`: on Windows, files would keep the owner-only rights of its folders.
        drafts = self.path / f".markerboost-{uuid.uuid4().hex[:8]}"
        drafts.mkdir(parents=True)
        try:
            yield drafts
            # Another run may have finished in the meantime.
            self._check_free()
            written = [file for file in self.files if (drafts / file.name).exists()]
            for file in self.files:
                if file in written:
                    (drafts / file.name).replace(file)
                else:  # an earlier file would look like a result of this run
                    file.unlink(missing_ok=True)
        finally:
            shutil.rmtree(drafts)
        click.echo(f"Wrote to {self.path}: {', '.join(file.name for file in written)}", err=True)
