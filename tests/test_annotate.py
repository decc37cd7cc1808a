"""Models, their files, and labels for new cells."""

import json
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import markerboost as mb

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


@pytest.mark.parametrize("tool", ["allboost", "gblinear", "panel"])
def test_labels_from_any_result(train, query, tool):
    options = {"n_genes": 30} if tool == "panel" else {}
    getattr(mb.tl, tool)(train, "cell_type", key_added="k", **options)
    model = mb.get.model(train, key="k")
    assert set(model.genes) == set(mb.get.markers_df(train, key="k")["names"])
    mb.tl.annotate(query, model)
    assert accuracy(query, model) > 0.93
    assert query.obs[KEY].isna().mean() < 0.03
    margins = logged(query)[:, model.genes].X @ model.weights + model.bias
    assert_allclose(query.obsm[KEY], special.softmax(margins, axis=1), atol=1e-5)
    assert_array_equal(query.obs[f"{KEY}_confidence"], query.obsm[KEY].max(axis=1))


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
        assert train.var["decisive"][model.genes[len(plain.genes)]]
        assert accuracy(query, model) > accuracy(query, plain) + 0.1
        assert accuracy(query[:, plain.genes], model) > accuracy(query, plain) - 0.03

    def test_budgets_and_masks_hold(self, halves):
        train, _ = halves
        decisive = set(train.var_names[train.var["decisive"]])
        mb.tl.allboost(train, "cell_type", n_genes=3)
        assert not decisive & set(mb.get.model(train, n_genes=3).genes)
        assert not decisive & set(build(train, mask_var=~train.var["decisive"]).genes)

    def test_noise_adds_none(self, halves):
        train = halves[0][:, ~halves[0].var["decisive"]].copy()
        mb.tl.allboost(train, "cell_type", n_genes=10)
        assert mb.get.model(train).genes == mb.get.model(train, tiebreakers=False).genes


def test_probabilities_are_calibrated():
    data = mb.datasets.simulate(6000, 300, 6, n_markers=4, fold_change=5)
    done = mb.tl.annotate(data[3000:], build(data[:3000]), copy=True)
    right = pd.Series(done.obsm[KEY].argmax(axis=1) == done.obs["cell_type"].cat.codes.to_numpy())
    confidence = pd.Series(done.obsm[KEY].max(axis=1))
    assert right.mean() < 0.9
    gaps = (confidence - right).groupby(pd.qcut(confidence, 4), observed=True).mean()
    assert gaps.abs().max() < 0.07


def test_a_new_type_is_unassigned(train, query):
    model = build(train[train.obs["cell_type"] != "type_4"])
    mb.tl.annotate(query, model)
    new = query.obs["cell_type"] == "type_4"
    assert query.obs[KEY][new].isna().mean() > 0.5
    assert query.obs[KEY][~new].isna().mean() < 0.03
    query.X = sparse.csr_matrix(query.shape)
    mb.tl.annotate(query, model)
    assert query.obs[KEY].isna().all()


def test_a_group_without_markers_is_assigned(train, query):
    for data in (train, query):
        data.obs["cell_type"] = np.where(data.obs["cell_type"] == "type_1", "one", "other")
    mb.tl.panel(train, "cell_type", n_genes=3, key_added="markerboost")
    model = mb.get.model(train)
    assert (query[:, model.genes].X.getnnz(axis=1) == 0).mean() > 0.1
    assert accuracy(query, model) > 0.93


def test_missing_genes_are_not_read_as_zero(train, query, model, caplog):
    mb.tl.allboost(train, "cell_type")
    lost = mb.get.marker_dict(train)["type_1"][:5]
    query = logged(query[query.obs["cell_type"] == "type_1"])
    zeroed = query.copy()
    zeroed.X = zeroed.X.multiply(~query.var_names.isin(lost)).tocsr()
    without = query[:, ~query.var_names.isin(lost)].copy()
    assert accuracy(without, model) > 0.8 > 0.5 > accuracy(zeroed, model)
    assert f"{len(model.genes) - 5} of the model's {len(model.genes)} genes" in caplog.text
    mb.tl.annotate(without, model)
    assert set(without.uns[KEY]["missing_genes"]) == set(lost)


def test_genes_are_matched_by_name(query, model, layout):
    expected = probabilities(query, model)
    query = query[:, ::-1].copy()
    query.X = layout(query.X.toarray())
    assert_allclose(probabilities(query, model), expected)
    query.var["symbol"], query.var_names = query.var_names, [f"ENSG{j}" for j in range(600)]
    assert_allclose(probabilities(query, model, gene_symbols="symbol"), expected)
    with pytest.raises(ValueError, match=r"only 0 of.*gene_symbols='symbol'"):
        mb.tl.annotate(query, model)
    query.var.loc["ENSG0", "symbol"] = model.genes[0]
    with pytest.raises(ValueError, match="ambiguous"):
        mb.tl.annotate(query, model, gene_symbols="symbol")
    assert KEY not in query.obs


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
    assert model.scale.full_total == total
    expected = probabilities(logged(query, total)[:, kept], model)
    for data in (query, logged(query, total), logged(query, 1e6)):
        assert_allclose(probabilities(data, model), expected, atol=1e-4)
        assert_allclose(probabilities(data[[3]], model), expected[[3]], atol=1e-4)

    assert_allclose(probabilities(logged(query, 700)[:, kept], model), expected, atol=1e-4)
    assert_allclose(probabilities(logged(query, total)[[3], kept], model), expected[[3]], atol=1e-4)

    rounded = logged(train, total)[:, kept].copy()
    rounded.X.data = rounded.X.data.round(2)
    with pytest.raises(ValueError, match="cannot be worked out"):
        mb.tl.annotate(query, build(rounded))


def test_a_few_common_genes_on_the_models_scale_stay_as_they_are(train, query):
    """With five times the counts, no marker has a value of one count."""
    for data in (train, query):
        data.X = data.X.toarray() * 5
        data.X[:, 0] = np.arange(1500) % 7 + 1
    model = build(logged(train, 500), mask_var=np.arange(600) > 0)
    query = logged(query, 500)[:, model.genes]
    assert_array_equal(probabilities(query, model), probabilities(query, model, normalize=False))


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

    model, query = build(prepare(train)), prepare(query)
    alone = [probabilities(query[[cell]], model) for cell in range(15)]
    assert_allclose(np.vstack(alone), probabilities(query, model)[:15])


@pytest.mark.parametrize("prepare", [lambda data: data, logged])
def test_each_cell_scores_as_among_any_others(query, model, prepare):
    query = prepare(query)[:, 50:].copy()
    done = mb.tl.annotate(query, model, copy=True)
    for cells in ([7], query.obs["cell_type"] == "type_2"):
        alone = mb.tl.annotate(query[cells], model, copy=True)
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
            1,
        )
        assert_array_equal(
            probabilities(query[:, 90:], loaded), probabilities(query[:, 90:], model)
        )

    def test_a_failed_save_leaves_the_old_file(self, model, tmp_path, monkeypatch):
        def disk_full(_):
            raise OSError("No space left on device")

        (tmp_path / "model.json").write_text("old")
        monkeypatch.setattr("os.fsync", disk_full)
        with pytest.raises(OSError, match="No space"):
            model.save(tmp_path / "model.json")
        assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("model.json", "old")]

    def test_a_model_that_is_not_finite_is_not_saved(self, model, tmp_path):
        broken = replace(model, classifier=model.classifier._replace(bias=model.bias * np.nan))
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
            (content | {"format_version": 2}, "newer"),
            (content | {"bias": [0]}, "'bias' must be"),
            (content | {"reach": [None] * 6}, "'reach' must be"),
            (content | {"genes": content["genes"][:1] * len(model.genes)}, "twice"),
            ({k: v for k, v in content.items() if k != "weights"}, "lacks 'weights'"),
        ]:
            path.write_bytes(bad if isinstance(bad, bytes) else json.dumps(bad).encode())
            with pytest.raises(ValueError, match=message):
                mb.load_model(path)
