"""Lists of genes in text files."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._inputs.expression import gene_table
from .._inputs.genes import find_genes, gene_names, symbol_column, take_mask
from .._solvers.dataset import NO_GENES
from .._types import Ints
from ._messages import note
from ._options import FitOptions


class GeneLists:
    """A command's lists, among the genes of the matrix that is fitted."""

    def __init__(self, adata: AnnData, options: FitOptions, use_raw: bool) -> None:
        self._var = gene_table(adata, options.layer, use_raw)
        self._column = options.gene_symbols or symbol_column(self._var)
        self._symbols = gene_names(self._var, self._column)
        self._skip_unknown = options.skip_unknown_genes
        include = self._positions(options.include)
        exclude = self._positions(options.exclude)
        if len(both := self._symbols[np.intersect1d(include, exclude)]):
            raise ValueError(f"{both[0]!r} is both in --include and in --exclude.")
        allowed = take_mask(adata, options.mask_var, self._var)
        if options.candidates is not None:
            allowed &= np.isin(np.arange(len(allowed)), self._positions(options.candidates))
        allowed[include] = True
        allowed[exclude] = False
        self.include: list[str] = self._var.index[include].tolist()
        # Without a mask, a tool may choose its own.
        is_restricted = options.mask_var or options.candidates or options.exclude
        self.mask = pd.Series(allowed, self._var.index) if is_restricted else None

    def names(self, path: Path | None) -> list[str]:
        return self._var.index[self._positions(path)].tolist()

    def unknown(self, path: Path | None) -> list[str]:
        genes = [] if path is None else gene_list(path)
        return [gene for gene in genes if gene not in self._var.index and gene not in self._symbols]

    def _positions(self, path: Path | None) -> Ints:
        """Of a file's genes, each given by its name or else by its symbol."""
        if path is None:
            return NO_GENES
        wanted, unknown = gene_list(path), self.unknown(path)
        known = pd.Index(wanted).difference(unknown, sort=False)
        if unknown and not (self._skip_unknown and len(known)):
            error = _checks.unknown(unknown[0], self._symbols.unique(), "gene")
            advice = "--skip-unknown-genes skips them" if len(known) else "a list has one a line"
            raise ValueError(
                f"{path}: {error} Unknown genes: {len(unknown):,} of {len(wanted):,}; {advice}."
            )
        if unknown:
            note(f"{path}: skipping genes that the data lack: {_checks.listing(unknown)}.")
        return find_genes(known, self._var, self._column)


def gene_list(path: Path) -> list[str]:
    """The names in a text file, one a line. They may be quoted, as R and spreadsheets save them."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        rows = [next(csv.reader([line.strip()])) for line in lines]
    except UnicodeDecodeError, csv.Error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as that, one gene a line.") from None
    names = []
    for number, row in enumerate(rows, 1):
        cells = [cell for cell in map(str.strip, row) if cell]
        if not cells or cells[0].startswith("#"):
            continue
        if len(cells) > 1:
            raise ValueError(
                f"Line {number} of {path} holds {_checks.listing(cells)}. Give one gene a line."
            )
        names += cells
    if not names:
        raise ValueError(f"{path} names no genes.")
    return list(dict.fromkeys(names))
