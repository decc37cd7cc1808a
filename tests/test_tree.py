import anndata as ad
import numpy as np
import pandas as pd
import pytest
from anndata.acc import A
from helpers import fitted
from matplotlib.text import Text
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import markerboost as mb
from markerboost._results.trees import branches

KEY = "markerboost_tree"
N_GENES = 400


def cells(log_folds, random, **obs):
    """Counts with independent noise, from cells × genes changes to one profile."""
    rates = np.random.default_rng(0).gamma(2, 0.4, N_GENES) * np.exp(log_folds)
    depths = random.lognormal(0, 0.3, (len(rates), 1))
    adata = ad.AnnData(sparse.csr_array(random.poisson(rates * depths).astype(np.float32)))
    adata.var_names = [f"G{k}" for k in range(N_GENES)]
    adata.obs = adata.obs.assign(**obs)
    return adata


def program(number, strength=2.0):
    """Raises the genes from `20 * number` on."""
    return strength * (np.arange(N_GENES) // 20 == number)


def kmeans(adata, n_clusters):
    counts = adata.X.toarray()
    values = np.log1p(1e3 * counts / counts.sum(axis=1, keepdims=True))
    scores = PCA(10, random_state=0).fit_transform(
        (values - values.mean(0)) / (values.std(0) + 0.1)
    )
    return pd.Categorical(KMeans(n_clusters, n_init=1, random_state=0).fit_predict(scores))


def groups(adata, column="cluster"):
    """The clusters of each merged label."""
    by_label = adata.obs.groupby(KEY, observed=True)[column]
    return sorted(sorted(map(str, set(clusters))) for _, clusters in by_label)


def split(adata, left, right):
    for row in mb.get.splits_df(adata).itertuples():
        if sorted(map(sorted, [row.left_clusters, row.right_clusters])) == sorted([left, right]):
            return row
    raise AssertionError(f"No split of {left} from {right}.")


@pytest.fixture(scope="module")
def _blood():
    """T and NK share a lineage. B is cut at random, and the monocytes along a gradient."""
    random = np.random.default_rng(1)
    sizes = {"B1": 100, "B2": 90, "T": 220, "NK": 80, "early": 160, "late": 150}
    cluster = np.repeat(list(sizes), list(sizes.values()))
    folds = np.zeros((len(cluster), N_GENES))
    for names, number in [("B1 B2", 0), ("T NK", 1), ("T", 2), ("NK", 3), ("early late", 4)]:
        folds[np.isin(cluster, names.split())] += program(number)
    folds[np.isin(cluster, ["T", "NK"])] += program(6)
    folds[-310:] += np.outer(np.sort(random.normal(0.5, 0.25, 310)), program(5))
    return cells(folds, random, cluster=pd.Categorical(cluster))


@pytest.fixture(scope="module")
def _grown(_blood):
    return mb.tl.tree(_blood, "cluster", copy=True)


@pytest.fixture
def blood(_blood):
    return _blood.copy()


@pytest.fixture
def grown(_grown):
    return _grown.copy()


def test_each_kind_of_split_gets_its_verdict(grown, blood):
    assert split(grown, ["B1"], ["B2"]).verdict == "noise"
    assert split(grown, ["early"], ["late"]).verdict == "graded"
    assert split(grown, ["NK"], ["T"]).verdict == "distinct"
    table = mb.get.splits_df(grown)
    assert len(table) == 5
    assert (table["kept"] == (table["verdict"] == "distinct")).all()
    assert groups(grown) == [["B1", "B2"], ["NK"], ["T"], ["early", "late"]]
    assert set(grown.obs[KEY]) == {"B1 + B2", "NK", "T", "early + late"}
    assert KEY not in blood.obs


@pytest.mark.parametrize(("keep", "n_groups"), [("graded", 5), ("all", 6)])
def test_keep_only_moves_the_cut(blood, grown, keep, n_groups):
    mb.tl.tree(blood, A.obs["cluster"], keep=keep)
    assert len(groups(blood)) == n_groups
    same = ["verdict", "axis", "left_clusters", "right_clusters"]
    pd.testing.assert_frame_equal(mb.get.splits_df(blood)[same], mb.get.splits_df(grown)[same])


def test_a_side_has_the_signature_of_a_fit_against_its_sibling(grown):
    found = mb.get.markers_df(grown, "NK", key=KEY)
    expected = fitted(grown, "cluster", groups="NK", reference="T")
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)
    lineage = mb.get.marker_dict(grown, key=KEY)["T | NK"]
    assert {int(gene[1:]) // 20 for gene in lineage} <= {1, 6}
    row = split(grown, ["NK"], ["T"])
    assert (row.left, row.n_left, row.n_right) == ("T", 220, 80)
    assert row.right_genes == ", ".join(found["names"][:5])


@pytest.mark.parametrize("seed", range(4))
def test_clusters_cut_from_one_type_are_noise(seed):
    adata = cells(np.zeros((400, N_GENES)), np.random.default_rng(seed))
    adata.obs["cluster"] = kmeans(adata, [2, 4, 8, 14][seed])
    mb.tl.tree(adata, "cluster")
    assert set(mb.get.splits_df(adata)["verdict"]) == {"noise"}
    assert mb.get.summary_df(adata, key=KEY)["reason"].tolist() == ["all clusters merged"]
    assert mb.get.markers_df(adata, key=KEY).empty
    mb.pl.tree(adata, show=False)
    mb.pl.dotplot(adata, key=KEY, show=False)


def test_depth_alone_is_noise():
    folds = np.repeat([0, np.log(0.2)], 300)[:, None] + np.zeros(N_GENES)
    adata = cells(folds, np.random.default_rng(0), cluster=np.repeat(["deep", "shallow"], 300))
    mb.tl.tree(adata, "cluster")
    assert mb.get.splits_df(adata)["verdict"].tolist() == ["noise"]


@pytest.mark.parametrize("draw", ["normal", "uniform", "exponential"])
def test_a_continuum_has_no_gap_wherever_it_is_cut(draw):
    random = np.random.default_rng(0)
    places = getattr(random, draw)(size=700)
    adata = cells(np.outer(places / places.std(), program(0, 0.5) - program(1, 0.5)), random)
    adata.obs["cluster"] = kmeans(adata, 3)
    mb.tl.tree(adata, "cluster")
    verdicts = set(mb.get.splits_df(adata)["verdict"])
    assert "graded" in verdicts
    assert "distinct" not in verdicts


def test_a_long_continuum_does_not_swallow_a_type_beyond_its_end():
    random = np.random.default_rng(0)
    places = np.append(np.sort(random.uniform(0, 3, 600)), np.full(150, 3.9))
    folds = np.outer(places, program(0, 0.7) - program(1, 0.7)) + program(1, 2)
    adata = cells(folds, random, cluster=np.repeat(list("abcdX"), 150))
    assert groups(mb.tl.tree(adata, "cluster", copy=True)) == [["X"], list("abcd")]


def test_a_split_in_one_gene_is_left_open():
    is_high = np.arange(300) < 100
    folds = np.outer(is_high, 3.0 * (np.arange(N_GENES) == 0))
    adata = cells(folds, np.random.default_rng(0), cluster=is_high)
    mb.tl.tree(adata, "cluster")
    row = split(adata, ["False"], ["True"])
    assert pd.isna(row.verdict)
    assert (row.kept, row.reason, row.right_genes) == (
        True,
        "the sides differ in a single gene",
        "G0",
    )


def test_a_small_type_is_not_called_graded_for_want_of_cells():
    reasons = set()
    for seed in range(3):
        is_rare = np.arange(72) < 12
        folds = np.outer(is_rare, program(0, 2.5) + program(1, 2.5))
        folds *= np.random.default_rng(seed).uniform(0.4, 1.5, (72, 1))
        adata = cells(folds, np.random.default_rng(seed), cluster=is_rare)
        mb.tl.tree(adata, "cluster")
        assert len(groups(adata)) == 2
        reasons.add(split(adata, ["False"], ["True"]).reason)
    assert "too few cells to be sure of a gap" in reasons


def test_n_genes_gives_each_side_that_many(blood):
    mb.tl.tree(blood, "cluster", n_genes=15)
    expected = fitted(blood, "cluster", groups="NK", reference="T", n_genes=15)
    pd.testing.assert_frame_equal(mb.get.markers_df(blood, "NK", key=KEY), expected, rtol=1e-6)
    assert len(expected) == 15


def test_too_few_cells_are_neither_judged_nor_merged(blood):
    blood.obs["cluster"] = blood.obs["cluster"].cat.add_categories(["few", "one", "unused"])
    blood.obs.loc[blood.obs_names[200:206], "cluster"] = "few"
    blood.obs.loc[blood.obs_names[0], "cluster"] = "one"
    blood.obs.loc[blood.obs_names[1], "cluster"] = None
    mb.tl.tree(blood, "cluster")
    table = mb.get.splits_df(blood)
    unjudged = table[table["verdict"].isna()]
    assert set(unjudged["right"]) == {"few", "one"}
    assert set(unjudged["reason"]) == {"too few cells"}
    assert unjudged["kept"].all()
    assert blood.obs[KEY].isna().sum() == 1
    legend = mb.pl.tree(blood, show=False).get_legend()
    assert "no verdict" in [text.get_text() for text in legend.get_texts()]


@pytest.fixture(scope="module")
def treated():
    """A and B are in both conditions, X only in the control, and Y only under the treatment."""
    cluster = np.repeat(["A0", "A1", "B0", "B1", "X0", "Y1"], 90)
    is_treated = np.char.endswith(cluster, "1")
    folds = np.array([program("ABXY".index(name[0])) for name in cluster])
    folds += np.outer(is_treated * (1 + 0.5 * np.char.startswith(cluster, "A")), program(8, 1.5))
    return cells(folds, np.random.default_rng(0), cluster=cluster, condition=is_treated)


def test_covariates_merge_a_type_over_conditions_but_not_two_types(treated):
    assert len(groups(mb.tl.tree(treated, "cluster", copy=True))) == 6
    adjusted = mb.tl.tree(treated, "cluster", covariates="condition", copy=True)
    assert groups(adjusted) == [["A0", "A1"], ["B0", "B1"], ["X0"], ["Y1"]]
    assert "only by the covariates" in split(adjusted, ["A0"], ["A1"]).reason


def test_a_hierarchy_takes_the_place_of_the_tree(blood):
    # Not the tree that the values would give.
    family = {"B1": "one", "T": "one", "early": "one", "late": "one", "B2": "two", "NK": "two"}
    blood.obs["family"] = blood.obs["cluster"].map(family)
    mb.tl.tree(blood, ["family", "cluster"])
    assert groups(blood) == [["B1"], ["B2"], ["NK"], ["T"], ["early", "late"]]
    table = mb.get.splits_df(blood).set_index("left")
    assert table.loc["one", ["right", "verdict", "kept"]].tolist() == ["two", "noise", True]
    assert table.loc["T", "right"] == "rest of one"
    assert sorted(table.loc["T", "right_clusters"]) == ["B1", "early", "late"]
    expected = fitted(blood, "cluster", groups="T", reference=["B1", "early", "late"])
    pd.testing.assert_frame_equal(mb.get.markers_df(blood, "T", key=KEY), expected, rtol=1e-6)
    assert branches(blood, KEY) == {"two": ["B2", "NK"], "one": ["early + late", "T", "B1"]}
    assert "two" in [text.get_text() for text in mb.pl.tree(blood, show=False).texts]

    with pytest.raises(ValueError, match="no hierarchy from coarse to fine: 'one'"):
        mb.tl.tree(blood, ["cluster", "family"])
    blood.obs.loc[blood.obs_names[0], "family"] = None
    with pytest.raises(ValueError, match="'B1' have no label"):
        mb.tl.tree(blood, ["family", "cluster"])


def test_the_order_of_cells_and_categories_plays_no_part(blood, grown):
    blood = blood[np.random.default_rng(0).permutation(blood.n_obs)].copy()
    blood.X = blood.X.toarray()
    names = blood.obs["cluster"].cat.categories
    blood.obs["cluster"] = blood.obs["cluster"].cat.reorder_categories(names[::-1])
    mb.tl.tree(blood, "cluster")
    pd.testing.assert_frame_equal(mb.get.splits_df(blood), mb.get.splits_df(grown), rtol=1e-3)


def test_z_scores_give_the_same_groups(blood, grown):
    values = np.log1p(1e4 * blood.X.toarray() / blood.X.sum(axis=1)[:, None])
    blood.X = (values - values.mean(axis=0)) / values.std(axis=0)
    assert groups(mb.tl.tree(blood, "cluster", copy=True)) == groups(grown)


def test_masked_genes_make_no_split(blood):
    mb.tl.tree(blood, "cluster", mask_var=~np.isin(np.arange(N_GENES) // 20, [2, 3]))
    assert ["NK", "T"] in groups(blood)


@pytest.mark.filterwarnings("ignore:.*zarr:UserWarning")
def test_it_works_from_disk_and_survives_saving(blood, grown, tmp_path):
    expected = mb.get.splits_df(grown)
    blood.write_h5ad(tmp_path / "plain.h5ad")
    backed = ad.read_h5ad(tmp_path / "plain.h5ad", backed="r")
    mb.tl.tree(backed, "cluster")
    backed.file.close()
    grown.write_h5ad(tmp_path / "grown.h5ad")
    grown.write_zarr(tmp_path / "grown.zarr")
    reloaded = ad.read_h5ad(tmp_path / "grown.h5ad"), ad.read_zarr(tmp_path / "grown.zarr")
    for adata in (backed, *reloaded):
        pd.testing.assert_frame_equal(mb.get.splits_df(adata), expected)
        mb.pl.tree(adata, show=False)


def test_renamed_labels_are_followed_and_changed_ones_are_stale(grown):
    genes = mb.get.marker_dict(grown, key=KEY)
    grown.obs[KEY] = grown.obs[KEY].cat.rename_categories({"T": "NK", "NK": "$x$"})
    grown.obs["cluster"] = grown.obs["cluster"].cat.rename_categories({"B1": "naive"})
    assert mb.get.marker_dict(grown, key=KEY)["NK | $x$"] == genes["T | NK"]
    assert split(grown, ["NK"], ["T"]).right == "$x$"
    assert split(grown, ["B2"], ["naive"]).left == "naive"
    grown.obs["cluster"] = grown.obs["cluster"].to_numpy()[::-1]
    with pytest.raises(ValueError, match="stale"):
        mb.get.splits_df(grown)
    assert branches(grown, KEY) == {}


def test_the_usual_calls_read_a_tree(grown):
    mb.tl.stability(grown, key=KEY, n_subsamples=4)
    assert mb.get.summary_df(grown, key=KEY)["n_stable"].min() > 0
    assert len(mb.pl.paths(grown, key=KEY, groups=["T | NK", "NK"], show=False)) == 2
    for call in (mb.tl.evaluate, mb.get.model):
        with pytest.raises(ValueError, match=f"tl.allboost\\(adata, '{KEY}'\\)"):
            call(grown, key=KEY)


def test_plots_follow_the_order_of_the_tree(grown):
    def rows(ax):
        return [label.get_text() for label in ax.get_yticklabels()]

    order = ["early", "late", "T", "NK", "B1", "B2"]
    drawn = [text.get_text().split()[0] for text in mb.pl.tree(grown, show=False).texts]
    order.sort(key=lambda name: drawn.index({"late": "early", "B2": "B1"}.get(name, name), -4))
    mb.tl.allboost(grown, "cluster")
    mb.tl.evaluate(grown)
    assert rows(mb.pl.dotplot(grown, show=False)["mainplot_ax"]) == order
    assert rows(mb.pl.confusion(grown, show=False)) == order
    assert rows(mb.pl.confusion(grown, groups=["NK", "B1", "T"], show=False)) == ["NK", "B1", "T"]
    assert branches(grown, "cluster")["T | NK"] == ["T", "NK"]
    grown.obs["other"] = np.tile(["b", "a"], grown.n_obs // 2)
    assert rows(mb.pl.dotplot(grown, groupby="other", show=False)["mainplot_ax"]) == ["a", "b"]


def test_no_text_overlaps_in_a_tree_of_many_clusters():
    adata = mb.datasets.simulate(2200, 600, 22, n_markers=6)
    halves = np.where(np.arange(adata.n_obs) % 2, " $a$", " b")
    adata.obs["cluster"] = adata.obs["cell_type"].astype(str) + halves
    ax = mb.pl.tree(mb.tl.tree(adata, "cluster", copy=True), show=False)
    boxes = [Text.get_window_extent(text).padded(-1.5) for text in ax.texts if text.get_text()]
    assert len(boxes) > 88
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * len(boxes)
    assert all(ax.figure.bbox.contains(*box.max) for box in boxes)


def test_bad_calls_leave_everything_as_it_was(blood):
    blood.obs["taken"] = 1
    for options, message in [
        ({"keep": "noise"}, "keep must be one of"),
        ({"key_added": "taken"}, "tl.tree did not write"),
        ({"key_added": "cluster"}, "would replace"),
    ]:
        with pytest.raises(ValueError, match=message):
            mb.tl.tree(blood, "cluster", **options)
    blood.obs["many"] = pd.Categorical(np.arange(blood.n_obs) // 1.5)
    with pytest.raises(ValueError, match="the limit for a tree is 400"):
        mb.tl.tree(blood, "many")
    with pytest.raises(ValueError, match=r"Run mb\.tl\.tree first"):
        mb.pl.tree(blood)
    assert not blood.uns
    assert KEY not in blood.obs
