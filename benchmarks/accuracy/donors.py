"""`sample_key`, `conserved_across` and `tl.responses`: false signatures, and PyDESeq2."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
from pydeseq2.dds import DeseqDataSet
from pydeseq2.ds import DeseqStats

import markerboost as mb

from ..inputs import LABELS, log_normalised
from ..table import row, score, speed
from ..timing import once, seconds

STUDY = "kang_13k"


def run(inputs):
    if inputs.has(STUDY):
        adata = inputs.read(STUDY)
        yield made_up_conditions(adata[adata.obs["condition"] == "CTRL"].copy())
        yield from against_pydeseq2(adata)
    yield planted(inputs)


def respond(adata, reference):
    mb.tl.responses(adata, "condition", within=LABELS, reference=reference, sample_key="donor")
    return mb.get.responses_df(adata)


def made_up_conditions(adata):
    """Within each type, for every split of the donors into halves."""
    first, *others = adata.obs["donor"].unique()
    shares = {"donor": [], None: []}
    for name in adata.obs[LABELS].unique():
        cells = log_normalised(adata[adata.obs[LABELS] == name].copy())
        for half in combinations(others, len(others) // 2):
            cells.obs["half"] = cells.obs["donor"].isin([first, *half])
            for sample_key, found in shares.items():
                mb.tl.allboost(cells, "half", sample_key=sample_key)
                found.extend(mb.get.summary_df(cells)["n_genes"] > 0)
    return score(
        f"Made-up conditions among the control donors of {STUDY}: groups with genes",
        np.mean(shares["donor"]),
        f"without `sample_key` {np.mean(shares[None]):.0%}",
        most=0.05,
        style=".1%",
    )


def pydeseq2(adata):
    """On one type's summed counts by donor and condition, for the genes with 30 counts or more."""
    cells = adata.obs.groupby(["donor", "condition"], observed=True).indices
    samples = pd.DataFrame(list(cells), columns=["donor", "condition"]).rename(index=str)
    sums = np.vstack([np.asarray(adata.X[rows].sum(axis=0), int) for rows in cells.values()])
    counts = pd.DataFrame(sums, samples.index, adata.var_names).loc[:, sums.sum(axis=0) >= 30]
    model = DeseqDataSet(counts=counts, metadata=samples, design="~donor + condition", quiet=True)
    model.deseq2()
    test = DeseqStats(model, contrast=["condition", "STIM", "CTRL"], quiet=True)
    test.summary()
    return test.results_df


def against_pydeseq2(adata):
    results = {}

    def all_types():
        for name in adata.obs[LABELS].unique():
            results[name] = pydeseq2(adata[adata.obs[LABELS] == name])

    theirs = once(all_types)
    table = respond(adata, "CTRL").join(pd.concat(results), on=["within", "names"])
    share = ((table["padj"] < 0.05) & (table["log2FoldChange"] * table["effect"] > 0)).mean()
    yield row(
        f"`tl.responses` on {STUDY}: rows that PyDESeq2 finds significant, with the same sign",
        f"{share:.1%} of {len(table)}",
        "",
        target="90%",
        met=share >= 0.9,
    )
    ours = seconds(partial(respond, adata, "CTRL"))
    yield speed(f"`tl.responses`, all types of {STUDY}", ours, "PyDESeq2", theirs, 20)


def planted(inputs):
    tables = []
    for seed, conditions in enumerate(["paired", "unpaired"] * 3):
        adata = inputs.simulated(8000, 2000, 6, n_donors=8, conditions=conditions, rng=100 + seed)
        table = respond(adata, "control").join(adata.var, on="names")
        table["has_none"] = ~table["within"].isin(adata.var["response_of"])
        tables.append(table)
    table = pd.concat(tables)
    is_right = table["response_of"].astype(str) == table["within"].mask(table["shared"], "shared")
    precision = (is_right & (table["response_sign"] == np.sign(table["effect"]))).mean()
    n_false = (table["has_none"] & ~table["shared"]).sum()
    return row(
        "Planted responses, 8 donors, paired and unpaired: precision",
        f"{precision:.3f}; {n_false} specific genes in types without any",
        "",
        target="0.9; none",
        met=precision >= 0.9 and not n_false,
    )
