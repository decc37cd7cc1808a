"""Which genes `tl.panel` chooses. Its scores are in test_panel_scores.py."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import markerboost as mb

KEY = "markerboost_panel"


def genes(adata, n_genes, groupby="cell_type", **options):
    done = mb.tl.panel(adata, groupby, n_genes=n_genes, copy=True, **options)
    return mb.get.panel_df(done)["names"].tolist()


def test_eight_groups_need_three_genes():
    """Three genes spell each group in binary. Each group also has a better gene of its own."""
    labels = np.arange(1600) % 8
    x = np.random.default_rng(0).normal(size=(1600, 60))
    x[:, :3] += 6 * (labels[:, None] >> np.arange(3) & 1)
    x[:, 3:11] += 9 * np.eye(8)[labels]
    data = ad.AnnData(x, obs={"cell_type": labels})
    mb.tl.panel(data, "cell_type", n_genes=3)
    table = mb.get.panel_df(data)
    assert set(table["names"]) == {"0", "1", "2"}
    assert_allclose(table["accuracy"], [0.25, 0.5, 1], atol=0.04)
    for gene, groups in zip(table["names"], table["groups"], strict=True):
        assert set(groups.split("; ")) == {str(k) for k in range(8) if k >> int(gene) & 1}


@pytest.mark.parametrize("n_genes", [1, 7, 150])
def test_exactly_n_genes(adata, n_genes):
    chosen = genes(adata, n_genes)
    assert len(chosen) == len(set(chosen)) == n_genes


def test_a_small_budget_for_many_groups_goes_to_shared_genes():
    """Eight genes spell 256 groups in binary, and each group has three clearer ones of its own."""
    labels = np.arange(256 * 12) % 256
    x = np.random.default_rng(0).normal(size=(len(labels), 1500))
    x[:, :8] += 8 * (labels[:, None] >> np.arange(8) & 1)
    x[:, 8 : 8 + 768] += 9 * np.tile(np.eye(256)[labels], 3)
    data = ad.AnnData(x, obs={"cell_type": labels})
    mb.tl.panel(data, "cell_type", n_genes=8)
    assert mb.get.panel_df(data)["accuracy"].iloc[-1] > 0.95


def test_one_of_many_groups_keeps_its_weak_marker():
    """Its gene differs less between all groups than those of the other groups do."""
    labels = np.arange(300 * 12) % 300
    x = np.random.default_rng(0).normal(size=(len(labels), 1500))
    x[:, 0] += 5 * (labels == 0)
    x[:, 1:1197] += 12 * np.tile(np.eye(300)[labels, 1:], 4)
    assert genes(ad.AnnData(x, obs={"cell_type": labels}), 1, groups=0) == ["0"]


def test_a_single_cell_group_counts_in_the_reference(adata):
    labels = adata.obs["cell_type"].cat.add_categories("alone")
    labels.iloc[0] = "alone"
    adata.obs["cell_type"] = labels
    mb.tl.panel(adata, "cell_type", n_genes=12)
    for row in mb.get.markers_df(adata, key="markerboost_panel").itertuples():
        detected = adata[:, row.names].X.toarray().ravel() > 0
        assert row.pct_nz_reference == pytest.approx(detected[labels != row.group].mean())


def test_held_out_scores_do_not_leak():
    data = ad.AnnData(
        np.random.default_rng(0).normal(size=(240, 2000)), obs={"g": np.arange(240) % 2}
    )
    mb.tl.panel(data, "g", n_genes=30)
    assert_allclose(mb.get.panel_df(data)["accuracy"], 0.5, atol=0.12)


@pytest.mark.usefixtures("small_blocks")
def test_same_genes_from_any_form(adata, counts, layout):
    expected = genes(adata, 10, n_jobs=1)
    counts.X = layout(counts.X.toarray())
    labels = counts.obs["cell_type"]
    counts.obs["cell_type"] = labels.cat.reorder_categories(labels.cat.categories[::-1])
    assert genes(counts[::-1, ::-1], 10, n_jobs=3, rng=5) == expected


def test_include_exclude_and_mask(adata):
    first = genes(adata, 4)
    adata.X = adata.X.toarray()
    adata.X[:, 0] = 0
    extended = genes(adata, 9, include=["gene_0", *first[::-1]])
    assert extended[:5] == ["gene_0", *first[::-1]]
    assert genes(adata, 4, include=first) == first
    others = genes(adata, 4, exclude=first)
    assert not set(others) & set(first)
    assert genes(adata, 4, mask_var=~adata.var_names.isin(first)) == others


def test_a_copy_of_a_gene_is_wasted(adata):
    data = ad.AnnData(np.tile(adata.X.toarray(), 2), obs=adata.obs)
    assert len({int(name) % 400 for name in genes(data, 40)}) == 40


def test_groups_and_reference(adata):
    chosen = genes(adata, 4, groups="type_0", reference="type_1")
    assert set(adata.var["marker_of"][chosen]) <= {"type_0", "type_1"}


def test_confounded_groups(adata):
    adata.obs["batch"] = adata.obs["cell_type"] == "type_2"
    mb.tl.panel(adata, "cell_type", n_genes=8, covariates="batch")
    summary = mb.get.summary_df(adata, key="markerboost_panel").set_index("group")
    assert summary["reason"]["type_2"].startswith("confounded")
    assert "type_2" not in set(adata.var["marker_of"][mb.get.panel_df(adata)["names"]])
    adata.obs["sample"] = adata.obs["cell_type"].astype(str) + adata.obs["donor"].astype(str)
    with pytest.raises(ValueError, match="confounded"):
        mb.tl.panel(adata, "cell_type", n_genes=8, covariates="sample")


def test_covariates(adata):
    random = np.random.default_rng(0)
    adata.obs["batch"] = np.where(adata.obs["cell_type"] == "type_1", 0.97, 0.01) > random.random(
        900
    )
    adata.X = adata.X.toarray()
    adata.X[:, 0] = adata.obs["batch"] * 4 + random.random(900)
    assert "gene_0" in genes(adata, 5)
    assert "gene_0" not in genes(adata, 5, covariates="batch")


def test_tiny_and_unused_groups_and_missing_labels(adata, tmp_path):
    labels = adata.obs["cell_type"].cat.add_categories(["one", "two/2", "unused"])
    labels.iloc[:20] = ["one", "two/2", "two/2"] + [np.nan] * 17
    adata.obs["cell_type"] = labels
    mb.tl.panel(adata, "cell_type", n_genes=8)
    adata.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    pd.testing.assert_frame_equal(mb.get.panel_df(loaded), mb.get.panel_df(adata))
    assert mb.get.model(loaded, key="markerboost_panel").groups[-1] == "two/2"


def test_errors(adata):
    few = adata[:, np.argsort(-adata.X.getnnz(axis=0))[:6]].copy()
    few.X = few.X.toarray() * [1, 1, 1, 1, 0, 0]
    scaled = ad.AnnData(adata.X.toarray() - 1, obs=adata.obs)
    for data, options, message in [
        (adata, {"n_genes": 401}, "only 400 genes are usable"),
        (few, {"n_genes": 5}, "only 4 genes are usable"),
        (adata, {"n_genes": 0}, "n_genes"),
        (adata, {"n_genes": 3, "max_share": 5}, "max_share must be above 0 and at most 1"),
        (adata, {"n_genes": 30, "max_share": 1e-4}, "keep to max_share"),
        (adata, {"include": list(adata.var_names[:200]), "max_share": 0.05}, "alone hold .*type_"),
        (adata, {"n_genes": 3, "min_per_group": 4}, "short of min_per_group=4"),
        (adata, {"n_genes": 3, "include": ["a", "b"], "skip_missing": True}, "none of the incl"),
        (scaled, {"n_genes": 3, "max_share": 0.5}, "negative values"),
        (adata, {"n_genes": 1, "include": ["gene_1", "gene_2"]}, "include alone"),
        (adata, {"n_genes": 3, "include": ["gene_1"], "exclude": ["gene_1"]}, "barred"),
        (adata, {"n_genes": 3, "exclude": ["Gene_1"]}, "Did you mean 'gene_1'"),
    ]:
        with pytest.raises(ValueError, match=message):
            mb.tl.panel(data, "cell_type", **options)
        assert not data.varm
    with pytest.raises(TypeError, match="Pass n_genes"):
        mb.tl.panel(adata, "cell_type")


def by_type(counts):
    return counts.to_df().groupby(counts.obs["cell_type"], observed=True)


def shares_of(counts):
    sums = by_type(counts).sum()
    return sums.div(sums.sum(axis=1), axis=0)


def markers_of(counts):
    """Types × genes, by the words of the manual."""
    shares = shares_of(counts)
    others = (shares.sum() - shares) / (len(shares) - 1)
    seen = (counts.to_df() > 0).groupby(counts.obs["cell_type"], observed=True)
    detected = (seen.mean() >= 0.1) & (seen.sum() >= 5)
    return (2 * shares >= shares.max() + shares.min()) & (shares >= 2 * others) & detected


def test_the_table_says_where_a_gene_is_high_and_what_it_parts(adata, counts):
    mb.tl.panel(adata, "cell_type", n_genes=12)
    table = mb.get.panel_df(adata)
    var = adata.var.loc[table["names"]]
    assert var[["marker_of", "lineage_marker_of"]].notna().any(axis=1).all()
    assert (table["gain"] > 0).all()
    shares = shares_of(counts)[table["names"]]
    assert_allclose(table["share"], shares.max(), rtol=1e-4)
    assert_allclose(table["panel_share"], shares.cumsum(axis=1).max(), rtol=1e-4)
    assert_allclose(mb.get.summary_df(adata, key=KEY)["share"], shares.sum(axis=1), rtol=1e-4)
    fractions = by_type(counts[:, table["names"]]).agg(lambda x: (x > 0).mean())
    for row, owner in zip(table.itertuples(), var["marker_of"], strict=True):
        highest = shares[row.names].idxmax()
        assert row.groups.split("; ")[0] == highest
        assert row.pct_nz_group == pytest.approx(fractions[row.names][highest])
        assert shares[row.names][row.parts] > 2 * shares[row.names][row.parts_from]
        if pd.notna(owner):
            assert row.groups == row.parts == owner
    markers = mb.get.markers_df(adata, key=KEY)
    assert (markers["logfoldchanges"] > 0).all()
    assert np.count_nonzero(adata.varm[KEY]) == len(markers)
    assert len(mb.get.path_df(adata, key=KEY)) == len(markers)


@pytest.mark.parametrize("options", [{}, {"groups": "type_0"}, {"include": ["gene_0", "gene_1"]}])
def test_the_dot_plot_has_every_gene_once(counts, options):
    mb.tl.panel(counts, "cell_type", n_genes=30, **options)
    ticks = mb.pl.dotplot(counts, key=KEY, show=False)["mainplot_ax"].get_xticklabels()
    assert sorted(tick.get_text() for tick in ticks) == sorted(mb.get.panel_df(counts)["names"])


def test_the_table_follows_new_names_and_shows_symbols(adata):
    mb.tl.panel(adata, "cell_type", n_genes=6)
    before = mb.get.panel_df(adata)
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(str.upper)
    adata.var["symbol"] = adata.var_names.str.upper()
    after = mb.get.panel_df(adata, gene_symbols="symbol")
    for column in ("groups", "parts", "parts_from"):
        assert after[column].tolist() == before[column].str.upper().tolist()
    assert after["backups_symbol"].tolist() == before["backups"].str.upper().tolist()


@pytest.mark.parametrize(("n_genes", "max_share"), [(3, 0.01), (20, 0.05), (20, 0.01), (140, 0.1)])
def test_max_share_holds_with_any_backup(adata, counts, n_genes, max_share):
    shares = shares_of(counts)
    assert shares[genes(adata, n_genes)].sum(axis=1).max() > max_share
    mb.tl.panel(adata, "cell_type", n_genes=n_genes, max_share=max_share)
    table = mb.get.panel_df(adata)
    held = shares[table["names"]].sum(axis=1)
    assert len(table) == n_genes
    assert 0.8 * max_share < held.max() <= max_share * (1 + 1e-5)
    for gene, backups in zip(table["names"], table["backups"], strict=True):
        for backup in filter(None, backups.split("; ")):
            assert (held - shares[gene] + shares[backup]).max() <= max_share * (1 + 1e-5)


def test_max_share_holds_for_groups_that_the_panel_ignores(counts):
    counts.X = counts.X.toarray()
    options = {"groups": "type_0", "reference": "type_1", "max_share": 0.1}
    [best] = genes(counts, 1, **options)
    counts.X[counts.obs["cell_type"] == "type_4", counts.var_names.get_loc(best)] = 500
    assert best not in genes(counts, 3, **options)


def test_several_faint_genes_replace_one_bright_one():
    """The bright gene alone would use the whole share, and it parts only one of three pairs."""
    labels = np.arange(900) % 3
    rates = np.ones((900, 100))
    rates[:, :4] = 0.02
    rates[labels == 0, 0] = 9.5
    rates[labels == 0, 1] = rates[labels == 1, 2] = rates[labels == 2, 3] = 4
    data = ad.AnnData(np.random.default_rng(0).poisson(rates), obs={"cell_type": labels})
    assert "0" in genes(data, 3)
    assert set(genes(data, 3, max_share=0.06)) == {"1", "2", "3"}


def test_a_gene_seen_in_three_cells_gets_no_slot():
    labels = np.repeat([0, 1], [400, 8])
    x = np.random.default_rng(0).poisson(3.0, (408, 10))
    x[:, 0] = 0
    x[-3:, 0] = 2
    data = ad.AnnData(x, obs={"cell_type": labels})
    assert "0" in genes(data, 3, min_fraction=0)
    assert "0" not in genes(data, 9)
    assert genes(data, 2, include=["0"])[0] == "0"
    with pytest.raises(ValueError, match=r"only 9 genes are usable.*min_fraction"):
        genes(data, 10)


@pytest.mark.parametrize("options", [{}, {"max_share": 0.1}, {"include": ["gene_0", "gene_1"]}])
def test_min_per_group(counts, options):
    markers = markers_of(counts)
    n_genes = 13 + len(options.get("include", []))
    assert markers[genes(counts, n_genes, **options)].sum(axis=1).min() < 3
    mb.tl.panel(counts, "cell_type", n_genes=n_genes, min_per_group=3, **options)
    held = markers[mb.get.panel_df(counts)["names"]].sum(axis=1)
    assert held.min() >= 3
    assert mb.get.summary_df(counts, key=KEY)["n_markers"].tolist() == held.tolist()


def test_a_group_with_too_few_markers_gets_them_all_and_is_named(counts, caplog):
    markers = markers_of(counts).loc["type_2"].loc[lambda is_marker: is_marker].index
    chosen = genes(counts, 15, min_per_group=2, exclude=markers[1:])
    assert markers[0] in chosen
    assert "are markers of 'type_2'." in caplog.text


def test_backups_are_markers_of_the_same_type(adata):
    mb.tl.panel(adata, "cell_type", n_genes=8, exclude=["gene_0"])
    table = mb.get.panel_df(adata)
    planted = (
        adata.var["marker_of"].astype(object).fillna(adata.var["lineage_marker_of"].astype(str))
    )
    for gene, backups in zip(table["names"], table["backups"].str.split("; "), strict=True):
        assert len(backups) == 3
        assert not set(backups) & {"gene_0", *table["names"]}
        assert planted[backups[0]] == planted[gene]


def test_preferred_genes_win_only_where_they_cost_little():
    labels = np.arange(3000) % 2
    x = np.random.default_rng(0).normal(size=(3000, 2000))
    x[:, :3] += np.outer(labels, [3.0, 2.5, 0.5])
    data = ad.AnnData(x, obs={"cell_type": labels})
    assert genes(data, 1) == genes(data, 1, prefer=["2"]) == ["0"]
    assert genes(data, 1, prefer=["1", "2"]) == ["1"]


def test_missing_genes_are_named_together_and_keep_their_slots(adata, caplog):
    lists = {"include": ["gene_3", "Gene_4", "CD4"], "exclude": ["XIST"], "prefer": ["CD8A"]}
    message = r"'Gene_4'.*'gene_4'.*'CD4', 'XIST', 'CD8A'.*skip_missing=True"
    with pytest.raises(KeyError, match=message):
        genes(adata, 8, **lists)
    assert genes(adata, 8, skip_missing=True, **lists) == genes(adata, 6, include=["gene_3"])
    assert "'Gene_4', 'CD4', 'XIST', 'CD8A'" in caplog.text


def test_a_large_base_panel_gets_the_markers_that_it_lacks():
    data = mb.datasets.simulate(900, 2600, 4, n_markers=4, type_effect=0, genes_per_cell=500)
    lacking = data.var["marker_of"].isin(["type_0", "type_1"]).to_numpy()
    base = data.var_names[~lacking][:2400]
    mb.tl.panel(data, "cell_type", n_genes=2404, include=base)
    table = mb.get.panel_df(data)
    assert table["names"][:2400].tolist() == list(base)
    assert set(table["names"][2400:]) <= set(data.var_names[lacking])
    assert table["macro_f1"].iloc[-1] > table["macro_f1"].iloc[2399] + 0.05
    assert table["panel_share"].iloc[-1] == pytest.approx(
        shares_of(data)[table["names"]].sum(axis=1).max(), rel=1e-4
    )
    assert len(mb.get.model(data, key=KEY).genes) == 2404
    assert mb.pl.panel(data, show=False).get_xlim() == (2399.5, 2404.5)
