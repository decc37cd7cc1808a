"""Models, their files, and labels for new cells."""

import json
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import markerboost as mb
from markerboost._methods.annotation.classifier import fit_classifier
from markerboost._methods.annotation.labelling import predict

KEY = "markerboost_label"


@pytest.fixture(scope="module")
def _halves():
    data = mb.datasets.simulate(3000, 600, 6, n_markers=8, genes_per_cell=150)
    data.obs["cell_type"] = data.obs["cell_type"].cat.rename_categories({"type_0": "γδ/T"})
    return data[:1500].copy(), data[1500:].copy()


@pytest.fixture
def train(_halves):
    return _halves[0].copy()


@pytest.fixture
def query(_halves):
    return _halves[1].copy()


@pytest.fixture(scope="module")
def model(_halves):
    return build(_halves[0])


def build(data, **options):
    return mb.get.model(mb.tl.allboost(data, "cell_type", copy=True, **options))


def logged(data, target_sum=1e4, base=None):
    data = data.copy()
    sc.pp.normalize_total(data, target_sum=target_sum)
    sc.pp.log1p(data, base=base)
    return data


def probabilities(query, model, **options):
    return mb.tl.annotate(query, model, copy=True, **options).obsm[KEY]


def accuracy(query, model, **options):
    obs = mb.tl.annotate(query, model, copy=True, **options).obs
    return (obs[KEY].astype(str) == obs["cell_type"].astype(str)).mean()


def annotated(query, model, **options):
    obs = mb.tl.annotate(query, model, copy=True, **options).obs
    return obs.rename(columns=lambda name: name.replace(f"{KEY}_", "").replace(KEY, "label"))


def thinned(data, shares):
    """Each count is kept with the chance that its gene, or its cell and gene, has."""
    counts = np.random.default_rng(0).binomial(data.X.toarray().astype(int), shares)
    return ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32), data.obs, data.var)


@pytest.mark.parametrize("tool", ["allboost", "gblinear", "panel"])
def test_labels_from_any_result(train, query, tool):
    options = {"n_genes": 30} if tool == "panel" else {}
    getattr(mb.tl, tool)(train, "cell_type", key_added="k", **options)
    model = mb.get.model(train, key="k")
    markers = set(mb.get.markers_df(train, key="k")["names"])
    assert set(model.genes[: len(markers)]) == markers
    mb.tl.annotate(query, model)
    obs = query.obs
    assert accuracy(query, model) > 0.93
    assert obs[KEY].isna().mean() < 0.03
    assert_array_equal(obs[f"{KEY}_confidence"], query.obsm[KEY].max(axis=1))
    assert_array_equal(obs[f"{KEY}_best"].cat.codes, query.obsm[KEY].argmax(axis=1))
    assert_array_equal(obs[KEY].notna(), obs[f"{KEY}_status"] == "assigned")
    assert obs[KEY].equals(obs[f"{KEY}_best"].where(obs[KEY].notna()))
    assert model.weights.shape == (len(model.genes), len(model.bias))


def test_the_margins_are_gaussian_log_likelihoods():
    random = np.random.default_rng(0)
    labels = np.arange(3000) % 3
    shared = random.normal(size=(3000, 2)) @ random.normal(size=(2, 12))
    values = 20 + random.normal(size=(3, 12))[labels] + shared + random.normal(size=(3000, 12))
    for genes in (np.arange(12), np.array([7, 1, 4])):
        discriminant = fit_classifier(values, labels).take_genes(genes).discriminant()
        groups = discriminant.groups
        assert groups.factors.shape[1] == 2
        covariance = np.diag(groups.noise) + groups.factors @ groups.factors.T
        scaled = values[:, genes] * discriminant.scales(values[:, genes])[:, None]
        densities = [stats.multivariate_normal(m, covariance).logpdf(scaled) for m in groups.means]
        for container in (np.array, sparse.csr_array):
            margins = discriminant.score(container(values[:, genes])).margins
            margins -= discriminant.errors / 2
            expected = special.softmax(np.transpose(densities), axis=1)
            assert_allclose(special.softmax(margins, axis=1), expected, atol=1e-3)


def test_evaluate_measures_the_shipped_model():
    data = mb.datasets.simulate(1600, 300, 6, n_markers=4, fold_change=5, n_donors=2)
    mb.tl.allboost(data, "cell_type")
    first = data.obs["donor"] == data.obs["donor"].iloc[0]
    for tiebreakers in (True, False):
        mb.tl.evaluate(data, sample_key="donor", tiebreakers=tiebreakers)
        expected = 0
        for cells in (first, ~first):
            fitted = mb.tl.allboost(data[cells], "cell_type", copy=True)
            model = mb.get.model(fitted, tiebreakers=tiebreakers)
            obs = annotated(data[~cells], model, strictness=0)
            expected += pd.crosstab(obs["cell_type"], obs["best"], dropna=False).to_numpy()
        assert np.trace(expected) < 0.95 * data.n_obs
        # A model's numbers are rounded.
        assert np.abs(mb.get.confusion_df(data).to_numpy() - expected).sum() < 0.01 * data.n_obs


class TestTiebreakers:
    @pytest.fixture
    def halves(self):
        """Two subtypes differ only in a gene that is off in one, and low in the other."""
        data = logged(mb.datasets.simulate(2400, 300, 3))
        random, types = np.random.default_rng(0), data.obs["cell_type"].astype(str)
        off = (types == "type_0") & (random.random(2400) < 0.5)
        data.obs["cell_type"] = types.mask(off, "type_0 off")
        data.X = data.X.toarray()
        data.var["decisive"] = np.arange(300) == data.var["marker_of"].isna().argmax()
        levels = np.where(types == "type_0", ~off, 3) * random.uniform(0.5, 1.5, 2400)
        data.X[:, data.var["decisive"]] = levels[:, None]
        return data[:1200].copy(), data[1200:].copy()

    def test_they_part_close_subtypes(self, halves):
        train, query = halves
        mb.tl.allboost(train, "cell_type", n_genes=3)
        plain, model = mb.get.model(train, tiebreakers=False), mb.get.model(train)
        assert set(plain.genes) == set(mb.get.markers_df(train)["names"])
        assert model.genes[: len(plain.genes)] == plain.genes
        assert train.var["decisive"][model.genes[len(plain.genes) :]].any()
        assert accuracy(query, model) > accuracy(query, plain) + 0.1

    def test_budgets_and_masks_hold(self, halves):
        train, _ = halves
        decisive = set(train.var_names[train.var["decisive"]])
        mb.tl.allboost(train, "cell_type", n_genes=3)
        assert not decisive & set(mb.get.model(train, n_genes=3).genes)
        assert not decisive & set(build(train, mask_var=~train.var["decisive"]).genes)

    def test_none_is_chosen_for_following_a_batch(self, train):
        batch = np.random.default_rng(0).random(1500) < 0.1 + 0.8 * (train.obs["lineage"].cat.codes)
        train.obs["batch"] = pd.Categorical(batch)
        train.X = train.X.toarray()
        gene = train.var["marker_of"].isna().argmax()
        train.X[:, gene] = 5 * batch
        assert train.var_names[gene] in build(train).genes[:100]
        assert train.var_names[gene] not in build(train, covariates="batch").genes[:100]


def test_probabilities_are_calibrated():
    data = mb.datasets.simulate(6000, 300, 6, n_markers=4, fold_change=5)
    done = mb.tl.annotate(data[3000:], build(data[:3000]), copy=True)
    right = pd.Series(done.obsm[KEY].argmax(axis=1) == done.obs["cell_type"].cat.codes.to_numpy())
    confidence = pd.Series(done.obsm[KEY].max(axis=1))
    assert right.mean() < 0.9
    gaps = (confidence - right).groupby(pd.qcut(confidence, 4), observed=True).mean()
    assert gaps.abs().max() < 0.07


class TestShifts:
    def test_adapting_follows_another_protocol(self):
        data = mb.datasets.simulate(3000, 400, 6, n_markers=5, fold_change=6, genes_per_cell=200)
        model = build(data[:1500])
        efficiency = np.random.default_rng(1).lognormal(-1, 1, 400).clip(max=1)
        query = thinned(data[1500:], efficiency)
        assert accuracy(query, model) > accuracy(query, model, adapt=False) + 0.02
        assert mb.tl.annotate(query, model, copy=True).uns[KEY]["shift"] > 0.1
        assert annotated(query, model)["label"].isna().mean() < 0.05

    def test_cells_that_a_shift_leaves_between_two_types_are_not_sure(self):
        random = np.random.default_rng(0)
        means = random.uniform(1, 3, (2, 300))
        labels = np.arange(1000) % 2
        classifier = fit_classifier(means[labels] + random.normal(size=(1000, 300)), labels)
        between = 0.8 * means[0] + 0.2 * means[1]
        # The shift itself favours neither type.
        shift = random.normal(scale=1.5, size=300)
        shift -= means.T @ np.linalg.lstsq(means.T, shift)[0]
        confidence = predict(classifier, between + shift + random.normal(size=(300, 300))).max(
            axis=1
        )
        assert np.mean(confidence > 0.9) < 0.25

    def test_one_type_or_one_cell(self, query, model):
        query = thinned(query, np.random.default_rng(1).uniform(0.3, 1, 600))
        among_others = annotated(query, model)
        for name, obs in among_others.groupby("cell_type"):
            assert accuracy(query[obs.index], model) > np.mean(obs["label"] == name) - 0.03
        alone = pd.concat(annotated(query[[cell]], model) for cell in range(10))
        assert np.mean(alone["best"] == among_others["best"][:10]) >= 0.9

    def test_confidence_falls_with_depth(self, query, model):
        obs = annotated(thinned(query, 0.1), model)
        right = np.mean(obs["best"] == obs["cell_type"])
        assert right < 0.85
        assert right - 0.25 < obs["confidence"].mean() < right
        assert np.mean(obs["status"] == "unknown type") < 0.05

    @pytest.mark.filterwarnings("ignore:Observation names are not unique")
    def test_a_large_query_is_labelled_from_a_sample(self, train, query, set_memory):
        model = build(train[train.obs["cell_type"] != "type_4"])
        depths = np.random.default_rng(1).uniform(0.5, 1, 600)
        copies = query[np.arange(7000) % query.n_obs].copy()
        copies.obs_names = [f"copy_{k}" for k in range(7000)]
        query = thinned(copies, depths)
        whole = annotated(query[:1500], model)
        set_memory(2**23)
        everyone = annotated(query, model)
        sampled = everyone[:1500]
        assert np.mean(sampled["label"].astype(str) == whole["label"].astype(str)) > 0.85
        assert np.mean(sampled["status"] == whole["status"]) > 0.97
        backwards = annotated(query[::-1], model, n_jobs=1)[::-1]
        assert_allclose(backwards["confidence"], everyone["confidence"], atol=1e-3)


class TestUnassignedCells:
    @pytest.fixture(scope="class")
    @staticmethod
    def lacking(_halves):
        return build(_halves[0][_halves[0].obs["cell_type"] != "type_1"])

    def test_a_new_type_is_a_population_with_markers(self, query, lacking, tmp_path):
        mb.tl.annotate(query, lacking)
        new = query.obs["cell_type"] == "type_1"
        assert np.mean(query.obs[f"{KEY}_status"][new] == "unknown type") > 0.9
        assert query.obs[f"{KEY}_confidence"][new].mean() < 0.5
        assert query.obs[KEY][~new].isna().mean() < 0.03
        [row] = mb.get.populations_df(query).itertuples()
        assert row.n_cells == np.sum(query.obs[f"{KEY}_population"] == row.population)
        assert row.n_cells == pytest.approx(new.sum(), rel=0.1)
        assert row.nearest in ("type_0", "type_2")
        assert set(query.var["marker_of"][row.markers.split(", ")[:3]]) == {"type_1"}

        query.write_h5ad(tmp_path / "a.h5ad")
        query.write_zarr(tmp_path / "a.zarr")
        for loaded in (ad.read_h5ad(tmp_path / "a.h5ad"), ad.read_zarr(tmp_path / "a.zarr")):
            assert mb.get.populations_df(loaded).equals(mb.get.populations_df(query))
            ax = mb.pl.labels(loaded, show=False)
            assert [t.get_text() for t in ax.get_yticklabels()] == [*lacking.groups, "new 1"]
            assert row.markers.split(", ")[0] in ax.texts[-1].get_text()
            bars = {c.get_label(): [bar.get_width() for bar in c] for c in ax.containers}
            assert bars["unknown type"][-1] == 100
            assert_allclose(np.sum([*bars.values()], axis=0), 100)

    def test_a_new_lineage_by_itself(self, train, query):
        model = build(train[train.obs["cell_type"].cat.codes < 3])
        query = mb.tl.annotate(query[query.obs["cell_type"] == "type_3"], model, copy=True)
        assert query.obs[KEY].isna().mean() > 0.5
        markers = query.var.loc[mb.get.populations_df(query)["markers"][0].split(", ")[:3]]
        assert ((markers["marker_of"] == "type_3") | markers["lineage_marker_of"].notna()).all()

    def test_strictness(self, query, lacking):
        for adapt in (True, False):
            shares = [
                annotated(query, lacking, strictness=s, adapt=adapt)["label"].isna().mean()
                for s in (0, 1, 3)
            ]
            assert 0 == shares[0] < shares[1] < shares[2]

    def test_a_state_keeps_its_label(self, query, model):
        quiet = query.var["marker_of"].isna() & query.var["lineage_marker_of"].isna()
        state = (query.obs["cell_type"] == "type_1") & (np.arange(1500) % 2 == 0)
        query.X = query.X.toarray()
        query.X[np.ix_(state, np.flatnonzero(quiet)[:15])] += 4
        assert np.mean(annotated(query, model)["label"][state] == "type_1") > 0.9

    def test_another_tissue(self, query, model, caplog):
        query.X = query.X[:, np.random.default_rng(0).permutation(600)]
        assert annotated(query, model)["label"].isna().all()
        assert "another tissue" in caplog.text
        assert "outer join" not in caplog.text

    def test_mixtures_and_empty_cells(self, query, model):
        counts = query.X.toarray()
        first, second = (
            counts[query.obs["cell_type"] == name][:40] for name in ("type_1", "type_4")
        )
        query.X = np.vstack([first + second, 0 * first, counts[80:]])
        obs = annotated(query, model)
        assert np.mean(obs["status"][:40] == "mixture") > 0.6
        assert obs["confidence"][:40].mean() < 0.75
        assert set(obs["status"][40:80]) == {"too few counts"}
        assert obs["label"][80:].isna().mean() < 0.03
        assert obs["best"].notna().all()
        query.X = sparse.csr_matrix(query.shape)
        assert set(annotated(query, model)["status"]) == {"too few counts"}

    @pytest.mark.parametrize("merge", [None, "same", "first", "unique"])
    def test_joined_objects(self, query, lacking, merge):
        halves = [mb.tl.annotate(query[k::2], lacking, copy=True, key_added="k") for k in (0, 1)]
        joined = ad.concat(halves, uns_merge=merge)
        with pytest.raises(ValueError, match="stale"):
            mb.get.populations_df(joined, key="k")
        mb.pl.labels(joined, key="k", show=False)
        mb.tl.annotate(joined, lacking, key_added="k")
        assert len(mb.get.populations_df(joined, key="k")) == 1


def test_a_group_without_markers_is_assigned(train, query):
    for data in (train, query):
        data.obs["cell_type"] = np.where(data.obs["cell_type"] == "type_1", "one", "other")
    mb.tl.panel(train, "cell_type", n_genes=3, key_added="markerboost")
    model = mb.get.model(train)
    assert (query[:, model.genes].X.getnnz(axis=1) == 0).mean() > 0.1
    assert accuracy(query, model) > 0.93


class TestMissingGenes:
    def test_a_query_without_the_signatures(self, train, query, model, caplog):
        mb.tl.allboost(train, "cell_type", n_genes=3)
        lost = mb.get.markers_df(train)["names"]
        query = query[:, ~query.var_names.isin(lost)].copy()
        model = mb.get.model(train)
        assert accuracy(query, model) > 0.85
        assert (
            f"{len(model.genes) - lost.nunique()} of the model's {len(model.genes)}" in caplog.text
        )
        mb.tl.annotate(query, model)
        assert set(query.uns[KEY]["missing_genes"]) == set(lost)

    def test_types_that_the_genes_cannot_tell_apart_are_named(self, query, model, caplog):
        kept = (
            query.var["marker_of"].isin(model.groups[:4]) | query.var["lineage_marker_of"].notna()
        )
        query = mb.tl.annotate(query[:, kept], model, copy=True)
        confused = query.uns[KEY]["confused"]
        assert [*zip(confused["group"], confused["other"], strict=True)] == [("type_4", "type_5")]
        assert "cannot tell 'type_4' from 'type_5'" in caplog.text
        with pytest.raises(ValueError, match="only 4 of"):
            mb.tl.annotate(query[:, :4].copy(), replace(model))

    @pytest.mark.parametrize("n_lacking", [1500, 600])
    def test_genes_that_a_join_filled_with_zeros(self, query, model, n_lacking, caplog):
        lacking = query[:n_lacking, ::2].copy()
        joined = ad.concat([query[n_lacking:], lacking], join="outer")
        joined = joined[np.random.default_rng(0).permutation(1500)]
        obs = annotated(joined, model)
        assert "outer join" in caplog.text
        for part in (lacking, query[n_lacking:]):
            if part.n_obs:
                expected = annotated(part, model)["confidence"]
                assert np.mean(np.abs(obs["confidence"][part.obs_names] - expected) < 0.02) > 0.95


def test_the_branch_that_is_sure(query, model):
    hierarchy = {"3 to 5": ["type_3", "type_4", "type_5"], "4 or 5": ["type_4", "type_5"]}
    kept = query.var["marker_of"].isin(model.groups[:4]) | query.var["lineage_marker_of"].notna()
    obs = annotated(query[:, kept], replace(model, hierarchy=hierarchy))
    commonest = obs.groupby("cell_type")["branch"].agg(lambda names: names.mode()[0])
    assert commonest.tolist() == [*model.groups[:4], "4 or 5", "4 or 5"]
    placed = obs.dropna(subset="branch")
    pairs = zip(placed["cell_type"], placed["branch"], strict=True)
    assert np.mean([name in hierarchy.get(branch, [branch]) for name, branch in pairs]) > 0.9
    assert "branch" not in annotated(query, model)


def test_the_model_keeps_the_users_hierarchy(train, tmp_path):
    mb.tl.tree(train, ["lineage", "cell_type"], keep="all")
    build(train).save(tmp_path / "model.json")
    hierarchy = mb.load_model(tmp_path / "model.json").hierarchy
    expected = train.obs.groupby("lineage")["cell_type"].agg(lambda names: frozenset(names))
    assert {name: set(hierarchy[name]) for name in expected.index} == expected.to_dict()


def test_many_small_groups():
    data = mb.datasets.simulate(2600, 1200, 60)
    obs = annotated(data[1600:], build(data[:1600], n_genes=3))
    recalls = (obs["label"].astype(str) == obs["cell_type"].astype(str)).groupby(obs["cell_type"])
    assert recalls.mean().mean() > 0.85
    assert obs["label"].isna().mean() < 0.03


def test_genes_are_matched_by_name(query, model, layout, tmp_path):
    expected = probabilities(query, model)
    query = query[:, ::-1].copy()
    query.X = layout(query.X.toarray())
    assert_allclose(probabilities(query, model), expected, atol=1e-6)
    query.var["symbol"], query.var_names = query.var_names, [f"ENSG{j}" for j in range(600)]
    assert_allclose(probabilities(query, model), expected, atol=1e-6)
    symbols = query.var.pop("symbol")
    with pytest.raises(ValueError, match=r"only 0 of.*gene_map"):
        mb.tl.annotate(query, model)
    assert KEY not in query.obs
    symbols.to_csv(tmp_path / "map.csv", index_label="id")
    for gene_map in (symbols.to_dict(), tmp_path / "map.csv"):
        assert_allclose(probabilities(query, model, gene_map=gene_map), expected, atol=1e-6)


def test_a_model_keeps_both_ids_and_symbols(train, query, model):
    train.var["feature_name"] = train.var_names
    train.var_names = [f"ENSG{j}.7" for j in range(600)]
    query.var_names = query.var_names.str.upper()
    assert_array_equal(probabilities(query, build(train)), probabilities(query, model))


@pytest.mark.parametrize("trained", [(1e4, None), (1e6, 2)])
def test_queries_are_brought_to_the_models_scale(train, query, trained):
    model = build(logged(train, *trained))
    expected = probabilities(logged(query, *trained), model)
    unnoted = logged(query, 1e4, 2)
    del unnoted.uns["log1p"]
    for data in (query, logged(query, 500), logged(query, 1e4, 10), logged(query, 1e6), unnoted):
        assert_allclose(probabilities(data, model), expected, atol=1e-4)
    kept = query.var_names.isin(model.genes) | (np.arange(600) % 6 == 0)
    few = [probabilities(logged(query, *own)[:, kept], model) for own in (trained, (500,))]
    assert_allclose(*few, atol=1e-3)
    # Only the model's genes, as from a spatial panel.
    assert accuracy(query[:, model.genes], model) > 0.9


@pytest.mark.parametrize("few", [slice(30), *(slice(0, None, k) for k in (3, 4, 5))])
def test_a_few_cells_on_the_models_scale_do_not_hide_the_others(train, query, few):
    model, mixed = build(logged(train)), logged(query, 500)
    values, others = mixed.X.toarray(), np.ones(query.n_obs, bool)
    values[few], others[few] = logged(query).X[few].toarray(), False
    mixed.X = values
    expected = probabilities(logged(query), model)
    assert_allclose(probabilities(mixed, model)[others], expected[others], atol=1e-4)


@pytest.mark.parametrize("target_sum", [1e4, None])
def test_a_model_of_log_values_cut_down_to_some_genes(train, query, target_sum):
    total = target_sum or np.median(train.X.sum(axis=1).A1)
    kept = train.var["marker_of"].notna() | (np.arange(600) % 6 == 0)
    model = build(logged(train, total)[:, kept])
    expected = probabilities(logged(query, total)[:, kept], model)
    for data in (query, logged(query, total), logged(query, 1e6)):
        assert_allclose(probabilities(data, model), expected, atol=1e-4)

    assert_allclose(probabilities(logged(query, 700)[:, kept], model), expected, atol=1e-4)

    rounded = logged(train, total)[:, kept].copy()
    rounded.X.data = np.sqrt(rounded.X.data)
    with pytest.raises(ValueError, match="cannot be worked out"):
        mb.tl.annotate(query, build(rounded))


def test_counts_for_a_model_of_counts_per_million(train, query):
    sc.pp.normalize_total(train, target_sum=1e6)
    model = build(train, normalize=False)
    with pytest.raises(ValueError, match="Normalise the query"):
        mb.tl.annotate(query, model)
    sc.pp.normalize_total(query, target_sum=1e6)
    assert accuracy(query, model) > 0.8


def test_scales_that_cannot_be_matched(train, query, model):
    scaled = logged(query)
    scaled.X = scaled.X.toarray() - 1
    for data, own in [
        (scaled, model),
        (logged(query), build(train, normalize=False)),
        (query, build(scaled)),
    ]:
        with pytest.raises(ValueError, match="cannot be brought"):
            mb.tl.annotate(data, own)
    with pytest.raises(ValueError, match="logarithms of logarithms"):
        mb.tl.annotate(ad.AnnData(logged(query).X.log1p(), var=query.var), model)
    with pytest.raises(ValueError, match="scaled together"):
        mb.tl.annotate(scaled, build(scaled))
    assert accuracy(scaled, build(scaled), normalize=False) > 0.9


@pytest.mark.parametrize("kind", ["logs of counts", "intensities", "few genes"])
def test_single_cells_of_unusual_data(train, query, kind):
    def prepare(data):
        if kind == "few genes":
            return logged(data)[:, data.var["marker_of"].notna()]
        x = data.X.toarray().astype(float)
        noise = np.random.default_rng(0).gamma(4, 1.5, x.shape)
        return ad.AnnData(np.log1p(x) if "log" in kind else noise + 5 * (x > 2), data.obs, data.var)

    train, query = prepare(train), prepare(query)
    model = build(train)
    alone = [probabilities(query[[cell]], model) for cell in range(15)]
    assert_allclose(np.vstack(alone), probabilities(query, model, adapt=False)[:15])
    x, held_out = (sc.get.obs_df(data, model.genes).to_numpy() for data in (train, query))
    peer = LinearDiscriminantAnalysis(priors=np.full(6, 1 / 6)).fit(x, train.obs["cell_type"])
    assert accuracy(query, model) > peer.score(held_out, query.obs["cell_type"]) - 0.03


@pytest.mark.parametrize("prepare", [lambda data: data, logged])
def test_each_cell_scores_as_among_any_others(query, model, prepare):
    query = prepare(query)[:, 50:].copy()
    done = mb.tl.annotate(query, model, adapt=False, copy=True)
    for cells in ([7], query.obs["cell_type"] == "type_2"):
        alone = mb.tl.annotate(query[cells], model, adapt=False, copy=True)
        assert_allclose(alone.obsm[KEY], done[cells].obsm[KEY])
        assert alone.obs[KEY].tolist() == done[cells].obs[KEY].tolist()


def test_majority(query, model):
    query.obs["cluster"] = query.obs["cell_type"].cat.codes.mask(np.arange(1500) < 30)
    alone = mb.tl.annotate(query, model, copy=True).obs
    mb.tl.annotate(query, model, majority_by="cluster")
    assert query.obs[KEY][30:].tolist() == query.obs["cell_type"][30:].tolist()
    assert query.obs[KEY][:30].equals(alone[KEY][:30])
    own = alone[30:].query("cell_type == 'type_2'")
    assert_allclose(query.obs[f"{KEY}_confidence"][own.index], (own[KEY] == "type_2").mean())


def test_labels_save_and_never_replace_others(query, model, tmp_path):
    mb.tl.annotate(query, model)
    query.write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    assert list(loaded.uns[KEY]["groups"]) == model.groups
    mb.tl.annotate(loaded, model)
    with pytest.raises(ValueError, match="did not write"):
        mb.tl.annotate(query, model, key_added="cell_type")


def test_model_errors(train):
    mb.tl.allboost(train, "cell_type")
    assert len(mb.get.model(train, n_genes=1).genes) == 6
    with pytest.raises(ValueError, match="stale"):
        mb.get.model(train[:, 1:])
    mb.tl.allboost(train, "cell_type", min_fraction=1.0, noise_level=1e-300)
    with pytest.raises(ValueError, match="no genes"):
        mb.get.model(train)


class TestFiles:
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    def test_round_trip_and_editors(self, query, model, tmp_path, encoding):
        path = tmp_path / "model.json"
        model.save(path)
        text = json.dumps(
            json.loads(path.read_text()), indent=1, sort_keys=True, ensure_ascii=False
        )
        path.write_text(text, encoding=encoding, newline="\r\n")
        loaded = mb.load_model(str(path))
        assert (loaded.genes, loaded.groups, loaded.format_version) == (
            model.genes,
            model.groups,
            2,
        )
        assert_array_equal(
            probabilities(query[:, 90:], loaded), probabilities(query[:, 90:], model)
        )

    def test_format_2(self):
        """Every later release must open this file, so it is never written anew."""
        folder = Path(__file__).with_name("data")
        model = mb.load_model(folder / "model_2.json")
        assert model.hierarchy == {"1 or 2": ["type_1", "type_2"]}
        assert accuracy(ad.read_h5ad(folder / "results_1.h5ad"), model) > 0.9

    def test_a_failed_save_leaves_the_old_file(self, model, tmp_path, monkeypatch):
        def disk_full(_):
            raise OSError("No space left on device")

        (tmp_path / "model.json").write_text("old")
        monkeypatch.setattr("os.fsync", disk_full)
        with pytest.raises(OSError, match="No space"):
            model.save(tmp_path / "model.json")
        assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("model.json", "old")]

    def test_a_model_that_is_not_finite_is_not_saved(self, model, tmp_path):
        broken = replace(model, scale=model.scale._replace(total=np.nan))
        with pytest.raises(ValueError, match="not finite"):
            broken.save(tmp_path / "model.json")

    def test_any_name_is_saved_as_ascii(self, model, tmp_path):
        named = replace(model, groups=["naïve", "\udce9", *model.groups[2:]])
        named.save(tmp_path / "model.json")
        assert (tmp_path / "model.json").read_bytes().isascii()
        assert mb.load_model(tmp_path / "model.json").groups == named.groups

    def test_bad_files(self, model, tmp_path):
        path = tmp_path / "model.json"
        model.save(path)
        text, content = path.read_bytes(), json.loads(path.read_text())
        for bad, message in [
            (text[:5000], "cut off"),
            (b"\x80\x04\x95 a pickle", "not valid JSON"),
            ([1], "not a markerboost model"),
            (content | {"format_version": 3}, "newer"),
            (content | {"noise": [0] * len(model.genes)}, "'noise' must be"),
            (content | {"sizes": [None] * 6}, "'sizes' must be"),
            (content | {"all_genes": ["x"]}, "do not agree"),
            (content | {"hierarchy": [{"name": "a", "groups": ["b"]}]}, "hierarchy"),
            (content | {"genes": content["genes"][:1] * len(model.genes)}, "twice"),
            ({k: v for k, v in content.items() if k != "means"}, "lacks 'means'"),
        ]:
            path.write_bytes(bad if isinstance(bad, bytes) else json.dumps(bad).encode())
            with pytest.raises(ValueError, match=message):
                mb.load_model(path)
