"""The filter of `sample_key`: a gene must stand out between samples, not only between cells."""

from collections.abc import Mapping

import numpy as np

from .._types import Bools, Floats, Ints
from .breakdown import Breakdown, breakdowns
from .dataset import Contrast, Partition
from .design import Design
from .moderated import Estimates, discoveries, linear_model, moderated_estimates
from .pairs import Pairs
from .sides import Sides, SideSums

#: On each side. With fewer, the spread between samples cannot be told.
FEWEST_SAMPLES = 3
NO_GENE = "no gene stands out between donors"
UNTESTABLE = "too few donors to tell it from the covariates"
_N_BACKGROUND = 300
# With fewer background genes, as on a panel, most of them may well differ.
_FEWEST_TO_CENTRE = 100
# A covariate belongs to the samples if their means hold this share of its variance.
_BETWEEN_SAMPLES = 0.8


def replicates(genes: Mapping[Design, Ints]) -> dict[Design, Replicates]:
    """For the designs that have samples, each with the genes that may be asked about. One pass."""
    wanted = {
        design: (samples, np.union1d(genes[design], background_of(design)))
        for design in genes
        if (samples := design.dataset.samples) is not None
    }
    return {design: Replicates(found) for design, found in breakdowns(wanted).items()}


def too_few(samples: Partition, contrast: Contrast) -> str:
    """Why a contrast cannot be tested, if that is so."""
    n_group, n_reference = np.count_nonzero(samples.side_sizes(contrast), axis=1)
    if min(n_group, n_reference) >= FEWEST_SAMPLES:
        return ""
    return (
        f"too few donors or samples: {n_group} with the group and {n_reference} with the "
        f"reference, where each needs {FEWEST_SAMPLES}"
    )


def background_of(design: Design) -> Ints:
    """Well-detected genes, evenly spread over their levels of expression."""
    usable = design.usable & design.dataset.allowed
    common = usable & (design.counts >= 0.1 * design.n_cells)
    genes = np.flatnonzero(common if common.any() else usable)
    ordered = genes[np.argsort(design.means[genes].astype(np.float32), kind="stable")]
    return ordered[:: len(ordered) // _N_BACKGROUND + 1]


class Replicates:
    """The pseudobulks of one design."""

    def __init__(self, breakdown: Breakdown) -> None:
        self._breakdown = breakdown
        self._design = breakdown.design
        self._samples = breakdown.partition
        self._background = background_of(self._design)

    def passes(
        self, contrast: Contrast, genes: Ints, signs: Floats, n_tests: int, level: float
    ) -> tuple[Bools, str]:
        """Which genes differ with these signs, at a false discovery rate, and why if none does."""
        found = self.estimates(contrast, genes)
        if found is not None:
            passed = discoveries(found.p_values(signs), n_tests, level)
            return passed, NO_GENE
        # A half-sample may have too few samples for a test. The resampling is then the test.
        is_subset = self._design.n_cells < self._samples.side_sizes(contrast).sum()
        return np.full(len(genes), is_subset), UNTESTABLE

    def estimates(self, contrast: Contrast, genes: Ints) -> Estimates | None:
        """Natural log fold changes, or standard deviations for values with a sign."""
        design = self._design
        columns = np.append(genes, self._background)
        background = slice(len(genes), None)
        sizes, [means] = self._breakdown.sides(contrast, columns)
        model = linear_model(sizes, self._sample_covariates(contrast, sizes))
        if model is None or not len(self._background):
            return None
        tally = Sides(design, [contrast]).unlogged(Pairs.of_one(columns))
        n_typical = min(np.median(side[side > 0]) for side in sizes)
        values, variances = _on_additive_scale(design, means, tally, n_typical)
        effects, errors, df = moderated_estimates(model, values, sizes, variances, background)
        # A subset of the samples is held to the effect that all of them would have to show.
        share = np.count_nonzero(sizes) / np.count_nonzero(self._samples.side_sizes(contrast))
        errors = errors[: len(genes)] * np.sqrt(share)
        return Estimates(_centred(design, effects, len(genes)), errors, df / share)

    def agreeing(self, contrast: Contrast, genes: Ints, signs: Floats) -> Ints:
        """Per gene, the samples with the group that differ with its sign.

        A sample that lacks the reference is compared with the reference in all samples.
        """
        sizes, [(group, reference)] = self._breakdown.sides(contrast, genes)
        reference[sizes[1] == 0] = sizes[1] @ reference / sizes[1].sum()
        differs = signs * (group - reference) > 1e-9 * np.abs(reference).max(axis=0)
        return differs[sizes[0] > 0].sum(axis=0)

    def _sample_covariates(self, contrast: Contrast, sizes: Ints) -> Floats:
        """2 × samples × the covariates that belong to samples, such as sex or a batch.

        Those of single cells, such as the phase, are left to the filters on cells.
        """
        covariates = self._design.covariates
        if not covariates.rank:
            return np.empty((*sizes.shape, 0))
        in_reference = ~self._design.dataset.has_label(contrast.group)
        codes = in_reference * sizes.shape[1] + self._samples.codes
        n_cells = sizes.reshape(-1, 1)
        means = (covariates.means_by(codes, sizes.size) - covariates.means) @ covariates.whitening
        shares, directions = np.linalg.eigh(means.T @ (n_cells * means))
        kept = means @ directions[:, shares > _BETWEEN_SAMPLES] * np.sqrt(n_cells.sum())
        return kept.reshape(*sizes.shape, kept.shape[1])


def estimates_by_cells(design: Design, contrast: Contrast, genes: Ints) -> Estimates:
    """As `Replicates.estimates`, for cells that are taken to be independent."""
    columns = np.append(genes, background_of(design))
    sides, pairs = Sides(design, [contrast]), Pairs.of_one(columns)
    tally = sides.unlogged(pairs)
    is_signed = design.dataset.scale == "signed"
    means = tally.sums / tally.sizes if is_signed else sides.unlogged_means(pairs)
    n_fewer = min(design.dataset.side_sizes(contrast))
    values, variances = _on_additive_scale(design, means, tally, n_fewer)
    errors = np.sqrt((variances / tally.sizes).sum(axis=0)[: len(genes)]).clip(1e-6)
    effects = _centred(design, values[0] - values[1], len(genes))
    return Estimates(effects, errors, design.n_cells - 2)


def _on_additive_scale(
    design: Design, means: Floats, tally: SideSums, n_cells: float
) -> tuple[Floats, Floats]:
    """Means of about `n_cells` as logarithms, and 2 × genes variances of one cell on that scale.

    Values with a sign are standardised instead.
    """
    levels = tally.sums / tally.sizes
    variances = (tally.squares / tally.sizes - levels**2).clip(0)
    if design.dataset.scale == "signed":
        units = variances.mean(axis=0).clip(1e-30)
        return means / np.sqrt(units), variances / units
    # What half a cell that has the gene would add.
    pseudocount = tally.sums.sum(axis=0) / tally.counts.sum(axis=0).clip(1) / (2 * n_cells)
    pseudocount[pseudocount <= 0] = 1.0
    return np.log(means.clip(0) + pseudocount), variances / (levels + pseudocount) ** 2


def _centred(design: Design, effects: Floats, n_genes: int) -> Floats:
    """The first effects, less the median of the rest: a few strong genes dilute all the others."""
    background = effects[n_genes:]
    if design.dataset.scale == "signed" or len(background) < _FEWEST_TO_CENTRE:
        return effects[:n_genes]
    return effects[:n_genes] - np.median(background)
