"""What the values of a matrix are, judged from cells all over it.

Counts leave a trace that survives scaling a cell and dropping genes: its values are whole
multiples of its least one. Logarithms of counts show it once they are undone in the right base.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .matrix import Checked

# No logarithm of an expression value is larger, in any usual base.
_LARGEST_LOG = 30.0
_N_CELLS, _N_VALUES = 48, 2**14  # the sample has at least so many, zeros counted
_HIGHEST_MULTIPLE, _HUGE = 30, 1e6
_TOLERANCE = 0.005  # of multiples and of equal totals, relative: files round their values
_EXACT = 1e-5  # single precision errs far less
_FEWEST_VALUES, _FEWEST_CELLS = 5, 3  # that a verdict rests on
_MANY_VALUES = 50  # fewer can come close to multiples by chance
_MOST_VALUES = 512  # of a cell, that are tested for multiples


def _undo(base: float) -> Callable[[Floats], Floats]:
    return lambda values: np.expm1(values.clip(max=_LARGEST_LOG) * np.log(base))


_COUNTS, _TWICE = "counts", "logarithms of logarithms"
_BASES = {"natural logarithms": np.e, "logarithms to base 2": 2.0, "logarithms to base 10": 10.0}
#: What values may be, and what turns them back into something in proportion to counts.
_UNDO: dict[str, Callable[[Floats], Floats]] = {
    **{name: _undo(base) for name, base in _BASES.items()},
    _COUNTS: lambda values: values,
    _TWICE: lambda values: _undo(np.e)(_undo(np.e)(values)),
}


class ValueKind(NamedTuple):
    kind: str  # "counts", whole or not; "log"; "signed"; or "linear" for all that is none of them
    log_base: float | None = None  # if the values show it
    unnormalised: bool = False  # whether they are logarithms of whole counts
    fault: str = ""  # why no scale serves them


def judge_matrix(checked: Checked) -> ValueKind:
    if checked.low < 0:
        return ValueKind("signed")
    if checked.whole:
        # Zeros and ones are a record of detection, not counts.
        return ValueKind("counts" if checked.high > 1 else "linear")
    matrix, is_large = checked.matrix, checked.high > _LARGEST_LOG
    cells = sample_cells(matrix)
    verdict = judge_cells(cells, is_large)
    is_too_high = checked.high > min(_LARGEST_LOG, 2 * cells.data.max(initial=0))
    is_mostly_whole = 2 * np.count_nonzero(_is_whole(cells.data)) >= cells.nnz
    if is_mostly_whole or (is_too_high and verdict.kind == "log"):
        # The sample has missed cells of another kind. These are among the most extreme.
        summaries = matrix.row_summaries()
        extremes = np.argsort(-summaries[:, 2:4], axis=0)[: 4 * _FEWEST_CELLS]
        verdict = judge_cells(sample_cells(matrix, extremes.ravel()), is_large)
    if is_large and verdict.kind == "log":
        # Most values are logarithms, but undoing that for all would overflow.
        return ValueKind("linear", fault=verdict.fault)
    return verdict


def sample_cells(matrix: Matrix, also: Ints | None = None) -> Any:
    """Cells at even distances, as CSR, without empty ones."""
    n_cells, n_genes = matrix.shape
    rows = np.linspace(0, n_cells - 1, max(_N_CELLS, _N_VALUES // n_genes)).astype(np.int64)
    cells = matrix.take_rows(np.union1d(rows, rows if also is None else also)).to_csr()
    return cells[np.diff(cells.indptr) > 0]


def judge_cells(cells: Any, is_large: bool) -> ValueKind:
    """For cells without negative values, from a matrix that may hold large ones."""
    if not cells.nnz:
        return ValueKind("linear" if is_large else "log")
    errors = {}
    traces = _Traces.of(cells)
    n_tested = traces.per_cell(traces.is_tested)
    for name, undo in _UNDO.items():
        errors[name] = traces.misfit(undo)
        # The usual case needs no second look.
        if n_tested.any() and (errors[name] <= _EXACT * n_tested).all():
            break
    names, table = list(errors), np.array(list(errors.values()))
    tolerances = np.where(n_tested >= _MANY_VALUES, _TOLERANCE, _EXACT)
    is_traced = (n_tested >= _FEWEST_VALUES) & (table.min(axis=0) < tolerances * n_tested)
    votes = np.bincount(table.argmin(axis=0)[is_traced], minlength=len(names))
    kinds = [name for name, n in zip(names, votes, strict=True) if n >= _FEWEST_CELLS]
    if len(kinds) > 1:
        return _mixture(kinds[0], kinds[1])
    if is_large and _some_are_normalised_logs(cells):
        return _mixture("natural logarithms", _COUNTS)

    best = names[table.sum(axis=1).argmin()]
    is_close = n_tested.sum() >= _FEWEST_VALUES and errors[best].sum() < _TOLERANCE * n_tested.sum()
    if not is_close and 2 * votes.max() <= len(n_tested):
        return _untraced(cells, is_large)
    if best == _COUNTS:
        return ValueKind("counts")
    if best == _TWICE:
        return ValueKind("log", fault=_TWICE if n_tested.sum() >= _MANY_VALUES else "")
    units = _UNDO[best](traces.least)
    return ValueKind("log", _BASES[best], bool(np.median(np.abs(units - 1)) < _TOLERANCE))


def _mixture(first: str, second: str) -> ValueKind:
    return ValueKind("linear", fault=f"a mixture: some cells hold {first}, and others {second}")


def _some_are_normalised_logs(cells: Any) -> bool:
    """Such cells have equal totals once the logarithm is undone, with or without the trace."""
    starts = cells.indptr[:-1]
    values = _undo(np.e)(cells.data)
    totals = np.add.reduceat(values, starts)
    # The total of a cell of counts would be all but that of its highest one.
    spread_out = np.maximum.reduceat(values, starts) < 0.4 * totals
    could_be_logs = np.maximum.reduceat(cells.data, starts) < _LARGEST_LOG
    is_fractional = ~np.logical_and.reduceat(_is_whole(cells.data), starts)
    totals = np.sort(totals[spread_out & could_be_logs & is_fractional])
    n_equal = np.count_nonzero(np.diff(totals) < _EXACT * totals[1:])
    return bool(n_equal >= max(_FEWEST_CELLS, len(totals) / 2))


class _Traces(NamedTuple):
    """Some values of each cell, at even distances. Arrays run over these, or else over cells."""

    values: Floats
    cells: Ints
    is_least: Bools
    is_tested: Bools  # the lower ones, but not the least
    least: Floats  # per cell, of all its values

    @classmethod
    def of(cls, matrix: Any) -> Self:
        starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)
        taken = np.minimum(lengths, _MOST_VALUES)
        cells = np.arange(len(taken)).repeat(taken)
        ranks = np.arange(len(cells)) - (taken.cumsum() - taken)[cells]
        values = matrix.data[starts[cells] + (ranks * (lengths / taken)[cells]).astype(np.int64)]
        least = np.minimum.reduceat(matrix.data, starts)
        is_least = values == least[cells]
        is_tested = ~is_least & (values < _HIGHEST_MULTIPLE * least[cells])
        return cls(values, cells, is_least, is_tested, least)

    def per_cell(self, mask: Bools) -> Ints:
        return np.bincount(self.cells[mask], minlength=len(self.least))

    def misfit(self, undo: Callable[[Floats], Floats]) -> Floats:
        """Per cell: how far the tested values are from multiples of its least, summed."""
        cells = self.cells[self.is_tested]
        ratios = undo(self.values[self.is_tested]) / undo(self.least)[cells]
        multiples = np.maximum(np.rint(ratios), 2)
        # Any large number is close to a whole one, and a huge one is whole in floating point.
        errors = np.abs(ratios - multiples) / np.minimum(multiples, 10) + (ratios > _HUGE)
        errors = np.bincount(cells, np.minimum(errors, 0.1), len(self.least))
        # Rounded values are multiples too, but of a value that is rare.
        n_tested = self.per_cell(self.is_tested)
        return np.where(10 * self.per_cell(self.is_least) < n_tested, 0.1 * n_tested, errors)


def _untraced(cells: Any, is_large: bool) -> ValueKind:
    """As after a correction for ambient RNA, or for the length of genes."""
    higher = cells.data[cells.data > 1]
    is_mostly_whole = 2 * np.count_nonzero(_is_whole(higher)) > max(len(higher), 10)
    if is_mostly_whole and higher.max() > 2 * cells.data.min():
        return ValueKind("counts")
    if is_large:
        return ValueKind("counts" if _vary_like_counts(cells) else "linear")
    for name, base in _BASES.items():
        values = _UNDO[name](cells.data)
        totals = np.add.reduceat(values, cells.indptr[:-1])
        if len(totals) >= _FEWEST_CELLS and np.ptp(totals) < _TOLERANCE * totals.max():
            return ValueKind("log", base, fault=_TWICE * _is_compressed(cells, values))
    return ValueKind("log")


def _is_whole(values: Floats) -> Bools:
    return values == np.rint(values)


def _vary_like_counts(cells: Any) -> bool:
    """Common genes then vary by 40% of their mean. Logarithms vary less, whatever their unit."""
    n_detected = np.bincount(cells.indices, minlength=cells.shape[1])
    common = n_detected > 0.75 * cells.shape[0]
    if cells.shape[0] < _FEWEST_CELLS or common.all() or not common.any():
        return False
    means = cells.sum(axis=0)[common] / n_detected[common]
    squares = cells.power(2).sum(axis=0)[common] / n_detected[common]
    return bool(np.median(squares / means**2) > 1 + 0.4**2)


def _is_compressed(cells: Any, values: Floats) -> bool:
    """Whether a cell's least value is common, as a count of 1 is, and the next is short of 2."""
    ratios = values / np.minimum.reduceat(values, cells.indptr[:-1]).repeat(np.diff(cells.indptr))
    n_ties = np.count_nonzero(ratios == 1) - cells.shape[0]
    is_short = (ratios > 1.1) & (ratios < 1.8)
    # Among the few genes of a panel, the least value is often a count of several.
    has_many = cells.nnz >= _MANY_VALUES * cells.shape[0]
    return bool(has_many and n_ties > 0.2 * cells.nnz and is_short.mean() > 0.05)
