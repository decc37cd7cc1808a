"""Simulated data with known markers."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from . import _checks
from ._matrix.threads import map_threads
from ._types import Floats, Ints

_TYPES_PER_LINEAGE = 3
# Each block has a separate random stream, so the counts do not depend on the number of threads.
_CELLS_PER_BLOCK = 1000
# The dense rates of a block are made in pieces, to bound the memory.
_VALUES_PER_PIECE = 2**16
_DEPTH_SPREAD = 0.35
# Each cell takes one of a few states. Genes that vary over them are correlated and overdispersed.
_N_STATES = 4
_STATE_SPREAD = 0.25
_RESPONSE_FOLD = 4.0


def simulate(
    n_cells: int = 2000,
    n_genes: int = 2000,
    n_groups: int = 8,
    *,
    n_markers: int = 10,
    n_donors: int = 4,
    genes_per_cell: int | None = None,
    fold_change: float = 12.0,
    type_effect: float = 0.15,
    donor_effect: float = 0.2,
    conditions: Literal["paired", "unpaired"] | None = None,
    n_responses: int = 6,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate droplet-like counts with uneven, nested cell types, donors and known markers.

    Types come in lineages of three. Each type has markers, and so has each lineage.
    As in real tissue, many other genes also differ a little between types.

    Parameters
    ----------
    n_cells, n_genes, n_groups
        The size of the data, and the number of types. The largest type has about ten times the
        cells of the smallest.
    n_markers
        Markers per type and per lineage.
    n_donors
        Donors, assigned to cells at random.
    genes_per_cell
        The mean number of genes detected in a cell, roughly. By default a fifth of the genes,
        up to 1,800.
    fold_change
        How much higher a typical marker is in its type.
    type_effect, donor_effect
        The standard deviation of the log fold change that a type, or a donor, has on every gene.
        With `type_effect=0` the planted markers are the only differences between types, and with
        `fold_change=1` as well there are none.
    conditions
        Add a control and a treated condition. With `"paired"` each donor has both, and each of
        the two samples has half a `donor_effect` of its own. With `"unpaired"` every second donor
        is treated.
    n_responses
        With `conditions`: the genes that the treatment changes about fourfold in all types, and
        as many more in each of `type_0`, `type_2` and so on. Every second gene goes down.
    rng
        A seed or a generator.

    Returns
    -------
    Counts as float32 CSR in `X`; `cell_type`, `lineage` and `donor` in `obs`; and in
    `var["marker_of"]` and `var["lineage_marker_of"]` what each gene marks, or a missing value.
    With `conditions` also `obs["condition"]`, `var["response_of"]` (`"shared"`, a type, or a
    missing value) and `var["response_sign"]`.
    """
    _checks.whole_number("n_cells", n_cells, least=1)
    _checks.whole_number("n_genes", n_genes, least=1)
    _checks.whole_number("n_groups", n_groups, least=1)
    _checks.whole_number("n_donors", n_donors, least=1)
    _checks.whole_number("n_markers", n_markers, least=0)
    _checks.whole_number("n_responses", n_responses, least=0)
    _checks.one_of("conditions", conditions, [None, "paired", "unpaired"])
    _checks.number("fold_change", fold_change, least=1)
    _checks.number("type_effect", type_effect, least=0)
    _checks.number("donor_effect", donor_effect, least=0)
    detected = min(1800, n_genes / 5) if genes_per_cell is None else genes_per_cell
    _checks.number("genes_per_cell", detected, above=0, most=0.9 * n_genes)
    lineage_of = np.arange(n_groups) // _TYPES_PER_LINEAGE
    n_lineages = int(lineage_of[-1]) + 1
    n_planted = (n_groups + n_lineages) * n_markers
    if n_planted > n_genes:
        raise ValueError(
            f"{n_groups} types in {n_lineages} lineages with {n_markers} markers each need "
            f"{n_planted} genes, but n_genes is {n_genes}. Lower n_markers."
        )
    # The first set of responses is the shared one.
    responders = np.append(n_groups, np.arange(0, n_groups, 2))
    if conditions and len(responders) * n_responses > n_genes - n_planted:
        raise ValueError(
            f"The responses need {len(responders) * n_responses} genes, but the markers leave "
            f"{n_genes - n_planted}. Lower n_responses."
        )
    if n_cells < n_groups:
        raise ValueError(f"{n_cells} cells cannot hold {n_groups} types.")

    random = np.random.default_rng(rng)
    types = _uneven_labels(n_cells, n_groups, random)
    donors = random.integers(n_donors, size=n_cells)
    states = random.integers(_N_STATES, size=n_cells)
    depths = random.lognormal(-(_DEPTH_SPREAD**2) / 2, _DEPTH_SPREAD, n_cells)

    base = _scaled_to_detect(random.lognormal(0, 1.8, n_genes), detected)
    planted = random.permutation(n_genes)[:n_planted].reshape(n_groups + n_lineages, n_markers)
    base[planted] = random.lognormal(np.log(0.12), 0.5, planted.shape)
    folds = fold_change ** random.uniform(0.75, 1.25, planted.shape)
    by_type = random.lognormal(0, type_effect, (n_groups, n_genes))
    for group, lineage in enumerate(lineage_of):
        for marked in (group, n_groups + lineage):
            by_type[group, planted[marked]] *= folds[marked]
    by_donor = random.lognormal(0, donor_effect, (n_donors, n_genes))
    by_state = random.lognormal(0, _STATE_SPREAD, (_N_STATES, n_genes))
    samples, by_sample = donors, by_donor
    profiles, by_profile = types, by_type
    if conditions:
        treated = random.integers(2, size=n_cells) if conditions == "paired" else donors % 2
        free = random.permutation(np.setdiff1d(np.arange(n_genes), planted))
        responses = free[: len(responders) * n_responses].reshape(len(responders), n_responses)
        signs = (-1) ** np.arange(n_responses)
        # Either way, a gene's higher level is that of a well-detected gene.
        levels = random.lognormal(np.log(1.5), 0.3, responses.shape)
        base[responses] = levels / _RESPONSE_FOLD ** (signs > 0)
        changes = _RESPONSE_FOLD ** (signs * random.uniform(0.75, 1.25, responses.shape))
        by_treatment = np.ones((n_groups, n_genes))
        by_treatment[:, responses[0]] = changes[0]
        by_treatment[responders[1:, None], responses[1:]] = changes[1:]
        profiles = types + n_groups * treated
        by_profile = np.vstack([by_type, by_type * by_treatment])
        if conditions == "paired":
            samples = donors + n_donors * treated
            by_sample = random.lognormal(0, donor_effect / 2, (2 * n_donors, n_genes))
            by_sample *= np.vstack([by_donor, by_donor])
    background = base * by_sample[:, None] * by_state  # samples × states × genes

    def rates_of(cells: Ints) -> Floats:
        rates = background[samples[cells], states[cells]] * by_profile[profiles[cells]]
        return rates * depths[cells, None]

    def draw(job: tuple[Ints, np.random.Generator]) -> sparse.csr_matrix:
        cells, random = job
        height = max(_VALUES_PER_PIECE // n_genes, 1)
        pieces = (rates_of(cells[k : k + height]) for k in range(0, len(cells), height))
        return _poisson(pieces, n_genes, random)

    blocks = np.array_split(np.arange(n_cells), -(-n_cells // _CELLS_PER_BLOCK))
    jobs = list(zip(blocks, random.spawn(len(blocks)), strict=True))
    counts = sparse.vstack(list(map_threads(draw, jobs, _checks.n_jobs(None))), format="csr")

    marker_of = np.full(n_genes, -1)
    marker_of[planted] = np.arange(len(planted))[:, None]
    obs = {
        "cell_type": _named("type", types, n_groups),
        "lineage": _named("lineage", lineage_of[types], n_lineages),
        "donor": _named("donor", donors, n_donors),
    }
    var: dict[str, Any] = {
        "marker_of": _named("type", np.where(marker_of < n_groups, marker_of, -1), n_groups),
        "lineage_marker_of": _named("lineage", np.maximum(marker_of - n_groups, -1), n_lineages),
    }
    if conditions:
        response_of = np.full(n_genes, -1)
        response_of[responses] = responders[:, None]
        names = [*obs["cell_type"].categories, "shared"]
        obs["condition"] = pd.Categorical.from_codes(treated, ["control", "treated"])
        var["response_of"] = pd.Categorical.from_codes(response_of, names)
        var["response_sign"] = np.zeros(n_genes, int)
        var["response_sign"][responses] = signs
    return AnnData(
        counts,
        obs=pd.DataFrame(obs, index=[f"cell_{i}" for i in range(n_cells)]),
        var=pd.DataFrame(var, index=[f"gene_{j}" for j in range(n_genes)]),
    )


def _uneven_labels(n_cells: int, n_groups: int, random: np.random.Generator) -> Ints:
    shares = random.permutation(np.geomspace(1, 10, n_groups))
    sizes = 1 + random.multinomial(n_cells - n_groups, shares / shares.sum())
    return random.permutation(np.repeat(np.arange(n_groups), sizes))


def _scaled_to_detect(rates: Floats, detected: float) -> Floats:
    """Poisson rates in the same proportions, at which `detected` genes are expected above zero."""
    for _ in range(100):
        rates = rates * detected / -np.expm1(-rates).sum()
    return rates


def _poisson(
    pieces: Iterable[Floats], n_genes: int, random: np.random.Generator
) -> sparse.csr_matrix:
    """Poisson counts for consecutive rows of rates, drawn quickly where most are zero.

    The first event of a Poisson process comes after an exponential wait. If that is longer than
    the rate, the count is zero; otherwise the remaining rate gives the other events.
    """
    found = []
    n_rows = 0
    for rates in pieces:
        uniform = random.random(rates.shape, dtype=np.float32)
        # The wait, -log(1 - u), is at least u, so the other entries need no logarithm.
        places = np.flatnonzero(uniform < rates)
        remaining = rates.ravel()[places] + np.log1p(-uniform.ravel()[places])
        found.append((places[remaining > 0] + n_rows * n_genes, remaining[remaining > 0]))
        n_rows += len(rates)
    places, remaining = map(np.concatenate, zip(*found, strict=True))
    counts = (1 + random.poisson(remaining)).astype(np.float32)
    return sparse.csr_matrix((counts, np.divmod(places, n_genes)), shape=(n_rows, n_genes))


def _named(prefix: str, codes: Ints, n_levels: int) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, [f"{prefix}_{k}" for k in range(n_levels)])
