import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import read_h5ad
from anndata.experimental import read_lazy
from helpers import factor_data
from matplotlib.colors import to_hex
from matplotlib.text import Text
from numpy.testing import assert_allclose

import markerboost as mb

NAMES = ["$x^$", "_a", "γδ T", "=1+1", "CD4+/CD25 T Reg, with a name that goes on and on"]
PER_GROUP = [mb.pl.paths, mb.pl.coefficients, mb.pl.stability]
PLOTS = [*PER_GROUP, mb.pl.dotplot, mb.pl.confusion]


def drawn_texts(figure):
    """The texts that a rendering draws, with their boxes."""
    boxes, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer).padded(-0.5)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    return boxes


def assert_legible(figure):
    """No two texts overlap, no label covers another panel, and all are on the page."""
    boxes = drawn_texts(figure)
    labels = list(boxes)
    corners = np.array([box.extents for box in boxes.values()])
    before = (corners[:, None, 2:] < corners[:, :2]).any(axis=2)
    overlaps = np.argwhere(np.triu(~(before | before.T), 1))
    assert [(labels[a], labels[b]) for a, b in overlaps] == []
    for text, box in boxes.items():
        assert figure.bbox.contains(*box.min), text
        assert figure.bbox.contains(*box.max), text
    panels = {ax: ax.bbox.frozen() for ax in figure.axes if ax.axison}
    for owner in panels:
        others = [box for ax, box in panels.items() if ax is not owner]
        for text in {*owner.texts, owner.title} & set(boxes):
            assert not boxes[text].count_overlaps(others), text
    return [text.get_text() for text in boxes]


def texts(artists):
    return [artist.get_text() for artist in artists]


def bar_ends(ax):
    return [path.vertices[1, 0] for path in ax.collections[0].get_paths()]


def checked(adata, tool=mb.tl.allboost, **options):
    tool(adata, "cell_type", **options)
    mb.tl.stability(adata, n_subsamples=6, threshold=0.8)
    mb.tl.evaluate(adata, n_folds=2)
    return adata


def rename(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(NAMES)
    adata.var["symbol"] = "$_{" + adata.var_names + "$"
    return adata


def test_paths(pbmc):
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=True)
    axes = mb.pl.paths(pbmc, standardize=False, show=False)
    assert len({ax.figure for ax in axes}) == 1
    for ax, (group, genes) in zip(axes, mb.get.marker_dict(pbmc).items(), strict=True):
        assert ax.get_title() == group
        ends = [line.get_ydata()[-1] for line in ax.lines]
        assert_allclose(ends, mb.get.markers_df(pbmc, group)["coefficient"])
        labels = [text.get_text() for text in ax.texts]
        assert labels == genes if genes else "noise" in labels[0]
    assert_legible(axes[0].figure)


def test_long_names_and_many_genes(adata):
    names = ["$a^$ " + "very long name " * 5, "_a", "γδ T", "=1+1", "x" * 70]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(names)
    adata.var["symbol"] = "$_{" + adata.var_names + "$ with a long suffix"
    mb.tl.allboost(adata, "cell_type", stepno=300, direction="both", noise_level=None)
    axes = mb.pl.paths(
        adata, groups=names[:3][::-1], gene_symbols="symbol", n_labels=35, show=False
    )
    assert [ax.get_title() for ax in axes[:2]] == ["γδ T", "_a"]
    assert [len(ax.texts) for ax in axes] == [35] * 3
    assert_legible(axes[0].figure)


def test_paths_from_arrays():
    beta, history = mb.allboost(*factor_data(0), return_history=True)
    figure = mb.plot_boosting_coefficient_paths(history.beta_path, [f"g{j}" for j in range(300)])
    for ax, row, path in zip(figure.axes, beta, history.beta_path, strict=True):
        assert len(ax.lines) == np.count_nonzero(row)
        for line, text in zip(ax.lines, ax.texts, strict=True):
            drawn = np.interp(np.arange(len(path)) + 1, *line.get_data())
            assert_allclose(drawn, path[:, int(text.get_text()[1:])])
    assert_legible(figure)
    with pytest.raises(ValueError, match="2 entries for 3 targets"):
        mb.plot_boosting_coefficient_paths(history.beta_path, cluster_labels=["a", "b"])


@pytest.mark.parametrize("tool", [mb.tl.allboost, mb.tl.gblinear])
def test_odd_names_are_plain_text_after_a_reload(counts, tool, tmp_path):
    rename(checked(counts, tool)).write_h5ad(tmp_path / "a.h5ad")
    adata = read_h5ad(tmp_path / "a.h5ad")
    best = mb.get.markers_df(adata, gene_symbols="symbol")["symbol"][0]
    for plot in PLOTS:
        symbols = {} if plot is mb.pl.confusion else {"gene_symbols": "symbol"}
        plot(adata, show=False, **symbols)
        drawn = {text.replace("\n", " ") for text in assert_legible(plt.gcf())}
        assert {*NAMES, *[best] * len(symbols)} <= drawn
    assert set(adata.uns) == set(counts.uns)


@pytest.mark.parametrize("n_groups", [2, 50])
def test_few_and_many_groups(n_groups):
    adata = checked(mb.datasets.simulate(50 * n_groups + 200, 600, n_groups, n_markers=3), stepno=6)
    for plot in PLOTS:
        plot(adata, show=False)
        assert set(adata.obs["cell_type"]) <= set(assert_legible(plt.gcf()))


def test_confusion_of_too_many_groups_for_numbers():
    adata = mb.datasets.simulate(1500, 200, 101, n_markers=1)
    mb.tl.allboost(adata, "cell_type", stepno=1, noise_level=None)
    mb.tl.evaluate(adata, n_folds=2)
    ax = mb.pl.confusion(adata, show=False)
    assert not ax.texts
    assert set(adata.obs["cell_type"]) <= set(assert_legible(ax.figure))


def test_all_signatures_empty(adata):
    adata.obs["cell_type"] = np.random.default_rng(0).permutation(adata.obs["cell_type"])
    assert mb.get.markers_df(checked(adata, noise_level=1e-9)).empty
    for plot in PLOTS:
        plot(adata, show=False)
        drawn = assert_legible(plt.gcf())
        assert plot is mb.pl.confusion or any(text.startswith("No genes") for text in drawn)


def test_an_unused_group_and_missing_labels(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.add_categories("unused")
    adata.obs.loc[adata.obs_names[:20], "cell_type"] = np.nan
    checked(adata)
    for plot in PLOTS:
        plot(adata, show=False)
        assert ("No genes\nno cells" in assert_legible(plt.gcf())) == (plot in PER_GROUP)


def test_programs(adata):
    adata.obs["score"] = adata.X[:, :40].toarray().sum(axis=1)
    mb.tl.programs(adata, "score")
    options = {"key": "markerboost_programs"}
    mb.tl.stability(adata, n_subsamples=4, **options)
    for plot in PER_GROUP:
        assert plot(adata, show=False, **options)[0].get_title() == "score"
        assert_legible(plt.gcf())
    with pytest.raises(ValueError, match="Without groupby="):
        mb.pl.dotplot(adata, **options)
    main = mb.pl.dotplot(adata, groupby="donor", show=False, **options)["mainplot_ax"]
    assert texts(main.get_yticklabels()) == list(adata.obs["donor"].cat.categories)


def test_coefficients(adata):
    mb.tl.allboost(adata, "cell_type", direction="both")
    groups = ["type_3", "type_0"]
    axes = mb.pl.coefficients(adata, groups=groups, n_genes=4, standardize=False, show=False)
    for ax, group in zip(axes, groups, strict=True):
        markers = mb.get.markers_df(adata, group).head(4)
        assert (ax.get_title(), texts(ax.texts)) == (group, markers["names"].tolist())
        assert_allclose(bar_ends(ax), markers["coefficient"])


def test_effects_are_per_standard_deviation(adata):
    mb.tl.allboost(adata, "cell_type")
    markers = mb.get.markers_df(adata, "type_3")
    effects = markers["coefficient"] * adata[:, markers["names"]].X.toarray().std(axis=0)
    (bars,) = mb.pl.coefficients(adata, groups="type_3", show=False)
    (paths,) = mb.pl.paths(adata, groups="type_3", show=False)
    assert_allclose(bar_ends(bars), effects, rtol=1e-3)
    assert_allclose([line.get_ydata()[-1] for line in paths.lines], effects, rtol=1e-3)
    assert bars.get_xlabel() == paths.get_ylabel() == "Effect per SD"
    del adata.uns["markerboost"]["markers"]["std"]  # as in a result of 0.2
    (bars,) = mb.pl.coefficients(adata, groups="type_3", show=False)
    assert bars.get_xlabel() == "Coefficient"
    assert_allclose(bar_ends(bars), markers["coefficient"])


@pytest.mark.parametrize("n_others", [0, 1000])
def test_stability(adata, n_others):
    axes = mb.pl.stability(checked(adata), n_others=n_others, show=False)
    table = mb.get.stability_df(adata)
    assert not table["in_signature"].all()
    for ax in axes:
        rows = table[table["group"] == ax.get_title()]
        rows = rows if n_others else rows.query("in_signature or stable")
        assert texts(ax.texts) == rows["names"].tolist()
        assert_allclose(bar_ends(ax), rows["frequency"])
        filled = [to_hex(face) != "#ffffff" for face in ax.collections[0].get_facecolor()]
        assert filled == rows["in_signature"].tolist()
        assert ax.lines[0].get_xdata()[0] == 0.8


def test_confusion(adata):
    groups = ["type_2", "type_1"]
    ax = mb.pl.confusion(checked(adata), groups=groups, counts=True, show=False)
    table = mb.get.confusion_df(adata)
    shares = table.div(table.sum(axis=1), axis=0).loc[groups, groups]
    drawn, squares = np.zeros((2, 2)), ax.collections[0]
    for path, value in zip(squares.get_paths(), squares.get_array(), strict=True):
        x, y = path.vertices[:4].mean(axis=0).round().astype(int)
        drawn[y, x] = value
    assert_allclose(drawn, 100 * shares)
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == groups
    assert texts(ax.texts) == [str(n) for n in table.loc[groups, groups].to_numpy().flat if n]


@pytest.mark.parametrize("source", ["X", "layer", "raw"])
def test_dotplot_is_scanpys_of_the_fitted_matrix(counts, adata, source):
    options = {}
    if source == "layer":
        counts.layers["counts"], options = counts.X.copy(), {"layer": "counts"}
        counts.X = counts.X * 0
    elif source == "raw":
        counts.raw, options = counts, {"use_raw": True}
        counts = counts[:, :10].copy()
    mb.tl.allboost(counts, "cell_type", **options)
    groups = ["type_4", "type_1"]
    ours = mb.pl.dotplot(counts, groups=groups, n_genes=3, show=False)["mainplot_ax"]
    genes = [gene for group in groups for gene in mb.get.marker_dict(counts, n_genes=3)[group]]
    plot = sc.pl.DotPlot(adata, genes, "cell_type").style(dot_max=1, largest_dot=130, cmap="Reds")
    theirs = plot.get_axes()["mainplot_ax"]
    assert texts(ours.get_xticklabels()) == genes
    assert texts(ours.get_yticklabels()) == texts(theirs.get_yticklabels())
    ours.figure.canvas.draw()
    a, b = ours.collections[0], theirs.collections[0]
    assert_allclose(a.get_sizes(), b.get_sizes())
    assert_allclose(a.get_facecolor(), b.get_facecolor(), atol=0.01)


def test_dotplot_on_its_side(adata):
    mb.tl.allboost(rename(adata), "cell_type")
    flat, turned = (
        mb.pl.dotplot(adata, n_genes=2, swap_axes=swap, show=False)["mainplot_ax"]
        for swap in (False, True)
    )
    assert texts(turned.get_yticklabels()) == texts(flat.get_xticklabels())
    assert texts(turned.get_xticklabels()) == texts(flat.get_yticklabels()) == NAMES
    assert_allclose(turned.collections[0].get_offsets(), flat.collections[0].get_offsets()[:, ::-1])
    assert_allclose(turned.collections[0].get_array(), flat.collections[0].get_array())
    assert_legible(turned.figure)
    # Each strip of colour is centred on its group's dots.
    for ax, axis in ((flat, 1), (turned, 0)):
        dots, strips = ax.collections[:2]
        centres = strips.get_transform().transform(np.mean(strips.get_segments(), axis=1))
        rows = np.unique(ax.transData.transform(dots.get_offsets())[:, axis])
        assert_allclose(np.sort(centres[:, axis]), rows)


def test_dotplot_of_scaled_and_of_changed_data(pbmc):
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=False)
    axes = mb.pl.dotplot(pbmc, show=False)
    assert "size_legend_ax" not in axes
    # The z-scores of the 13 CD34+ cells reach 7, yet every gene has a strong dot.
    dots = axes["mainplot_ax"].collections[0]
    shades = dots.norm(dots.get_array()).reshape(10, -1)
    assert dots.get_array().max() > 6
    assert shades.max(axis=0).min() > 0.7
    assert_legible(dots.figure)
    scaled = mb.pl.dotplot(pbmc, standard_scale="var", show=False)
    assert scaled["color_legend_ax"].get_xlim() == (0, 1)
    pbmc.X = pbmc.X * 2
    with pytest.raises(ValueError, match="stale"):
        mb.pl.dotplot(pbmc)


@pytest.mark.parametrize("n_groups", [5, 15, 25, 40])
@pytest.mark.filterwarnings("ignore:The set_bad function")  # in sc.pl.umap
def test_default_colours_are_scanpys(n_groups):
    adata = mb.datasets.simulate(1500, 400, n_groups, n_markers=3)
    mb.tl.allboost(adata, "cell_type", stepno=2, noise_level=None)
    axes = mb.pl.coefficients(adata, groups=["type_4", "type_1"], show=False)
    with sc.settings.override(preset=sc.Preset.ScanpyV2Preview):
        axes += mb.pl.coefficients(adata, groups=["type_4", "type_1"], show=False)
    assert "cell_type_colors" not in adata.uns
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(1500, 2))
    sc.pl.umap(adata, color="cell_type", show=False)
    expected = [to_hex(adata.uns["cell_type_colors"][k]) for k in (4, 1)]
    assert [to_hex(ax.collections[0].get_facecolor()[0]) for ax in axes] == expected * 2


def test_stored_colours_follow_the_categories(adata):
    checked(adata)
    order = adata.obs["cell_type"].cat.categories[::-1]
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.reorder_categories(order)
    adata.uns["cell_type_colors"] = np.array([f"#00000{k}" for k in range(5)])
    for plot in PLOTS:
        plot(adata, groups="type_1", show=False)
        drawn = [artist for ax in plt.gcf().axes for artist in ax.collections]
        used = {to_hex(c) for a in drawn for c in [*a.get_facecolor(), *a.get_edgecolor()]}
        assert "#000003" in used


def test_stored_colours_after_read_lazy(adata, tmp_path):
    mb.tl.allboost(adata, "cell_type")
    adata.uns["cell_type_colors"] = np.array([f"#00000{k}" for k in range(5)])
    adata.write_zarr(tmp_path / "a.zarr")
    (ax,) = mb.pl.coefficients(read_lazy(tmp_path / "a.zarr"), groups="type_1", show=False)
    assert to_hex(ax.collections[0].get_facecolor()[0]) == "#000001"


def test_show_follows_scanpys_setting(adata, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    mb.tl.panel(checked(adata), "cell_type", n_genes=3)
    with sc.settings.override(autoshow=False):
        for plot in [*PLOTS, mb.pl.panel]:
            assert plot(adata, groups="type_1")
        assert not shown
        assert mb.pl.paths(adata, groups="type_1", show=True) is None
        assert shown


@pytest.mark.parametrize("plot", PLOTS)
def test_ax_and_show(adata, plot, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    figure, ax = plt.subplots()
    assert plot(checked(adata), groups="type_1", ax=ax) is None
    assert (shown, plt.get_fignums()) == ([True], [figure.number])
    assert "type_1" in texts(drawn_texts(figure))
    with pytest.raises(TypeError, match="one matplotlib Axes"):
        plot(adata, groups="type_1", ax=[ax])
    with pytest.raises(KeyError, match="Did you mean 'type_1'"):
        plot(adata, groups="Type_1")
    if plot in PER_GROUP:
        with pytest.raises(ValueError, match="ax holds one group"):
            plot(adata, ax=ax)


def test_dotplot_within_a_constrained_layout(adata):
    mb.tl.allboost(adata, "cell_type")
    figure, (ax, other) = plt.subplots(1, 2, figsize=(12, 4), layout="constrained")
    mb.pl.dotplot(adata, n_genes=1, ax=ax, show=False)
    figure.canvas.draw()
    box = ax.get_tightbbox()
    assert 0 <= box.y0 < box.y1 <= figure.bbox.y1
    assert 0 <= box.x0 < box.x1 <= other.get_tightbbox().x0


def test_a_missing_step_is_named(adata):
    mb.tl.allboost(adata, "cell_type")
    for plot, step in ((mb.pl.stability, "stability"), (mb.pl.confusion, "evaluate")):
        with pytest.raises(ValueError, match=f"Run mb.tl.{step} .*first"):
            plot(adata)


def fake_panel(adata, monkeypatch, n_genes):
    mb.tl.allboost(adata, "cell_type", stepno=1, key_added="markerboost_panel")
    sizes, groups = np.arange(n_genes) + 1, adata.obs["cell_type"].cat.categories
    genes = pd.DataFrame({"names": adata.var_names[:n_genes], "included": sizes < 3})
    genes = genes.assign(symbol="$^$" + genes["names"], accuracy=sizes / 201, macro_f1=sizes / 300)
    scores = pd.MultiIndex.from_product([groups, sizes], names=["group", "n_genes"]).to_frame(False)
    scores["f1"] = np.linspace(0, 1, len(scores))
    monkeypatch.setattr(mb.get, "panel_df", lambda *_, **__: genes)
    monkeypatch.setattr(mb.get, "panel_scores_df", lambda *_, **__: scores)
    return genes, scores


@pytest.mark.parametrize("n_genes", [1, 12, 64, 200])
def test_panel(adata, monkeypatch, n_genes):
    genes, scores = fake_panel(rename(adata), monkeypatch, n_genes)
    adata.uns["cell_type_colors"] = colours = [f"#00000{k}" for k in range(5)]
    ax = mb.pl.panel(adata, gene_symbols="symbol", show=False)
    # The last group ends at 1, and is left to the band.
    expected = [
        genes["accuracy"],
        genes["macro_f1"],
        *scores["f1"].to_numpy().reshape(5, -1)[3::-1],
    ]
    assert_allclose([line.get_ydata() for line in ax.lines], expected)
    assert [line.get_color() for line in ax.lines[2:]] == colours[3::-1]
    assert texts(ax.texts) == (genes["symbol"].tolist() if n_genes <= 64 else [])
    assert {*NAMES[:4], "1 other group"} <= set(assert_legible(ax.figure))
    given = plt.subplots()[1]
    assert mb.pl.panel(adata, groups="_a", ax=given, show=False) is given
    legend = ["Accuracy", "Macro F1", "_a", "4 other groups", "Given genes"]
    assert texts(given.get_legend().get_texts()) == legend


def test_panel_of_many_groups(monkeypatch):
    adata = mb.datasets.simulate(1500, 400, 50, n_markers=3)
    fake_panel(adata, monkeypatch, 50)
    shown = assert_legible(mb.pl.panel(adata, show=False).figure)
    assert {text for text in shown if "type" in text} == {f"type_{k}" for k in range(6)}
    assert "44 other groups" in shown


def test_panel_of_more_groups_than_colours(monkeypatch):
    adata = mb.datasets.simulate(1500, 400, 110, n_markers=1)
    fake_panel(adata, monkeypatch, 5)
    ax = mb.pl.panel(adata, groups=["type_3", "type_70", "type_105"], show=False)
    assert len({line.get_color() for line in ax.lines[2:]}) == 3


def test_panel_without_scores(adata, monkeypatch):
    fake_panel(adata, monkeypatch, 5)[0]["accuracy"] = np.nan
    assert assert_legible(mb.pl.panel(adata, show=False).figure) == ["No held-out scores"]


def test_too_many_groups_are_refused(adata):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.add_categories(
        [f"unused_{k}" for k in range(396)]
    )
    checked(adata)
    for plot in [*PER_GROUP, mb.pl.confusion]:
        with pytest.raises(ValueError, match=r"There are 401 .*the limit is 400"):
            plot(adata)
        assert plot(adata, groups=["type_0", "type_3"], show=False)
    with pytest.raises(ValueError, match="the limit is 400"):
        mb.plot_boosting_coefficient_paths(np.ones((401, 2, 2)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_value_in_a_path_is_named(value):
    cube = np.zeros((2, 3, 9), np.float32)
    cube[1, 2, 7] = value
    with pytest.raises(ValueError, match=r"position \[1, 2, 7\]"):
        mb.plot_boosting_coefficient_paths(cube)


def test_tiny_coefficients(adata):
    adata.X = adata.X * 1e4
    mb.tl.allboost(rename(adata), "cell_type")
    for plot in (mb.pl.paths, mb.pl.coefficients):
        figure = plot(adata, standardize=False, show=False)[0].figure
        assert any("1e" in text for text in assert_legible(figure))
