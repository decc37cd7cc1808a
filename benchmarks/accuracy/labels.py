"""Labels in another study, within one study, and for types that the reference lacks."""

import numpy as np
import pandas as pd

import markerboost as mb

from ..inputs import LABELS, common_types, folds
from ..scores import macro_f1
from ..table import score

KEY = "markerboost_label"
BLOOD = {"pbmc3k": 0.895, "kang_ifnb": 0.852, "pbmc_sorted": 0.814}
LINEAGES = {"B": "^B$", "monocytes": "Mono", "T and NK": " T$|NK"}


def model_of(reference):
    return mb.get.model(mb.tl.allboost(reference, LABELS, copy=True))


def labelled(reference, query):
    return mb.tl.annotate(query, model_of(reference), copy=True).obs


def renamed(adata, patterns, column=LABELS):
    """Types whose names match a pattern take its key as their name."""
    adata = adata.copy()
    old = adata.obs[column].astype(str)
    new = old.case_when([(old.str.contains(pattern), name) for name, pattern in patterns.items()])
    adata.obs[LABELS] = new.astype("category")
    return adata


def pairs(inputs):
    """References and queries of other protocols, conditions or studies, with matching names."""
    if inputs.has("pbmc3k", "kang_ifnb"):
        pbmc, kang = inputs.counts("pbmc3k"), inputs.counts("kang_ifnb")
        names = {"CD14+ Mono": "CD14", "FCGR3A+ Mono": "CD16", "B": "^B Act"}
        alike = renamed(kang, names | {"Naive CD4 T": "Naive", "Memory CD4 T": "Memory"})
        control = kang.obs["condition"].astype(str).str.upper() == "CTRL"
        yield "pbmc3k to kang", pbmc, alike
        yield "kang to pbmc3k", alike[control & alike.obs[LABELS].isin(pbmc.obs[LABELS])], pbmc
        yield "control to stimulated", kang[control], kang[~control]
    if inputs.has("pbmc3k", "pbmc_sorted"):
        broad = {"T": r"CD[48]\b", "B": r"\bB$", "NK": "NK", "Mono": "Mono"}
        both = (renamed(inputs.counts(name), broad) for name in ("pbmc_sorted", "pbmc3k"))
        yield "sorted to pbmc3k", *both
    if inputs.has("rnamix_celseq2", "rnamix_sortseq"):
        yield "CEL-seq2 to SORT-seq", inputs.read("rnamix_celseq2"), inputs.read("rnamix_sortseq")
    if inputs.has("mop_ref", "starmap_mpfc"):
        classes = {"excitatory": r"^e?L\d", "inhibitory": "(?i)pvalb|sst|lamp5|vip|lhx6|npy|reln"}
        cortex = renamed(inputs.read("mop_ref"), classes, "subclass")
        yield "cortex to STARmap", cortex, renamed(inputs.read("starmap_mpfc"), classes)


def transfer(inputs):
    scores, cells = {}, []
    for name, reference, query in pairs(inputs):
        reference = common_types(reference, 8)
        query = common_types(query[query.obs[LABELS].isin(reference.obs[LABELS])], 8)
        cells.append(labelled(reference, query))
        scores[name] = macro_f1(query, cells[-1][KEY].to_numpy())
    if not scores:
        return
    each = "; ".join(f"{name} {value:.3f}" for name, value in scores.items())
    yield score("Macro-F1 in another study", np.mean([*scores.values()]), each, least=0.82)
    sure = pd.concat([obs[obs[f"{KEY}_confidence"] > 0.9] for obs in cells])
    right = np.mean(sure[KEY].astype(str) == sure[LABELS].astype(str))
    yield score("There: right at a confidence over 0.9", right, least=0.9, style=".1%")
    lost = np.mean([obs[KEY].isna().mean() for obs in cells])
    yield score("There: cells unassigned", lost, most=0.05, style=".1%")


def left_out(train, test, types):
    """The shares that are unassigned of these types, and of the others."""
    obs = labelled(train[~train.obs[LABELS].isin(types)].copy(), test)
    new = obs[LABELS].isin(types)
    return obs[KEY][new].isna().mean(), obs[KEY][~new].isna().mean()


def within(inputs):
    lost, caught = [], []
    for name in filter(inputs.has, BLOOD):
        splits = list(folds(inputs.counts(name)))
        cells = [labelled(train, test) for train, test in splits]
        scores = [macro_f1(s[1], obs[KEY].to_numpy()) for s, obs in zip(splits, cells, strict=True)]
        yield score(f"Macro-F1 within {name}", np.mean(scores), least=BLOOD[name])
        lost.append(pd.concat(cells)[KEY].isna().mean())
        types = splits[0][0].obs[LABELS].cat.categories
        caught.append(np.mean([left_out(*splits[0], [each])[0] for each in types]))
        if name == "pbmc3k":
            shares = [
                left_out(*splits[0], types[types.str.contains(p)])[0] for p in LINEAGES.values()
            ]
            each = "; ".join(map("{} {:.0%}".format, LINEAGES, shares, strict=True))
            job = "A lineage left out of pbmc3k is unassigned, at worst"
            yield score(job, min(shares), each, least=0.9, style=".0%")
    if lost:
        yield score("A left-out type is unassigned", np.mean(caught), least=0.55, style=".0%")
        yield score("Known cells unassigned within a study", np.mean(lost), most=0.03, style=".1%")


def run(inputs):
    yield from transfer(inputs)
    yield from within(inputs)
