"""Whether `tl.name_groups` finds the names of blood types, and withholds those that it lacks."""

import re
from collections import Counter

import pandas as pd

import markerboost as mb
from markerboost._inputs.known_markers import take_known_markers

from ..inputs import LABELS, log_normalised
from ..peers import in_own_environment
from ..table import row
from .tree import BLOOD

# The file, and the tissue to take from it.
TABLES = {
    "PanglaoDB": ("PanglaoDB_markers_27_Mar_2020.tsv", None),
    "ScType": ("ScTypeDB_full.xlsx", "Immune system"),
    "Azimuth": ("azimuth_pbmc.csv", None),
}
_CD4 = r"T (memory |helper |regulatory |follicular helper )?cells( naive)?|\w+ CD4\+ T cells|Treg"
_CD4 += "|CD4 (Naive|TCM|TEM)"
_CD8 = r"T (cytotoxic |memory )?cells|\w+ CD8\+ T cells|CD8\+ NKT-like cells|CD8 (Naive|TCM|TEM)"
# Model-labelled. The first pattern that a type's name holds gives the names that are right for it.
RIGHT_NAMES = {
    "pDC": "Plasmacytoid dendritic cells|pDC",
    "DC": "(Myeloid )?Dendritic cells|cDC.",
    "CD34": "Hematopoietic stem cells|HSC/MPP cells|Progenitor cells|HSPC",
    "Mk": "Platelets?|Megakaryocytes?",
    "CD14": "(Classical )?Monocytes|CD14 Mono",
    "Mono": "(Non-classical )?Monocytes|CD16 Mono",
    "NK": "NK( cells|_CD56bright)?|Natural killer cells",
    "CD8": _CD8,
    "CD4": _CD4,
    "T activated": f"{_CD4}|{_CD8}",
    "B": "(Naive |Memory |Pr[eo]-)?B cells( naive| memory)?|B (intermediate|memory|naive)",
}


def is_right(cell_type, name):
    pattern = next(pattern for part, pattern in RIGHT_NAMES.items() if part in cell_type)
    return bool(re.fullmatch(pattern, str(name), re.IGNORECASE))


def best_names(adata, known):
    mb.tl.name_groups(adata, known)
    return mb.get.names_df(adata).drop_duplicates("group").set_index("group")["name"]


def run(inputs):
    tables = {
        name: take_known_markers(inputs.path(file), tissue).drop_duplicates(["name", "gene"])
        for name, (file, tissue) in TABLES.items()
        if inputs.path(file)
    }
    if not tables or not inputs.has(*BLOOD):
        return
    nets = pd.concat(tables, names=["table"]).reset_index("table")
    nets = nets.rename(columns={"name": "source", "gene": "target", "sign": "weight"})
    counts = {name: Counter() for name in tables}
    for adata in (log_normalised(inputs.counts(name)) for name in BLOOD):
        mb.tl.allboost(adata, LABELS)
        theirs = in_own_environment("ulm", adata, [LABELS], known=nets) or {}
        for table, known in tables.items():
            count = counts[table]
            for cell_type, name in best_names(adata, known).items():
                right = [name for name in known["name"].unique() if is_right(cell_type, name)]
                count["types"] += 1
                count["right" if name in right else "none" if pd.isna(name) else "wrong"] += 1
                without = best_names(adata, known[~known["name"].isin(right)])
                count["withheld"] += pd.isna(without[cell_type])
            for way, names in enumerate(theirs.get(table, [])):
                count[way] += sum(is_right(*pair) for pair in names.items())

    total = sum(counts.values(), Counter())
    for table, count in {**counts, "All three": total}.items():
        has_target = count is total and 0 in total
        yield row(
            f"{table}: of {count['types']} types right; without a name; wrong",
            f"{count['right']}; {count['none']}; {count['wrong']}",
            f"ULM right: {count[0]} by mean, {count[1]} by t-test" if 0 in total else "ULM not run",
            target="more right than ULM" if has_target else "",
            met=count["right"] > max(count[0], count[1]) if has_target else None,
        )
    yield row(
        "No name once a type's entries are removed, by table",
        "; ".join(f"{count['withheld']} of {count['types']}" for count in counts.values()),
        "ULM names all",
        target="most",
        met=bool(2 * total["withheld"] > total["types"]),
    )
