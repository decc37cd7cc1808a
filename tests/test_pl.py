from itertools import combinations

import numpy as np
import pytest
from helpers import factor_data
from numpy.testing import assert_allclose

import markerboost as mb


def assert_legible(figure):
    """No two labels or titles overlap, none covers another panel, and all are on the page."""
    figure.canvas.draw()
    boxes = [(ax, t.get_window_extent()) for ax in figure.axes for t in [*ax.texts, ax.title]]
    for (_, a), (_, b) in combinations(boxes, 2):
        assert not a.overlaps(b)
    for owner, box in boxes:
        assert figure.bbox.contains(*box.min)
        assert figure.bbox.contains(*box.max)
        assert not any(box.overlaps(ax.bbox) for ax in figure.axes if ax is not owner)


def test_paths(pbmc):
    mb.tl.allboost(pbmc, "bulk_labels", use_raw=True)
    axes = mb.pl.paths(pbmc, show=False)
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
            assert_allclose(line.get_ydata()[1:], path[:, int(text.get_text()[1:])])
    assert_legible(figure)
    with pytest.raises(ValueError, match="2 entries for 3 targets"):
        mb.plot_boosting_coefficient_paths(history.beta_path, cluster_labels=["a", "b"])
