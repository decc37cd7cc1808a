"""`tl.autoencoder`, `tl.encode`, and the stability of dimensions."""

import anndata as ad
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.model_selection import KFold

import markerboost as mb

KEY = "markerboost_latent"
N_PROGRAMS = 3


def planted(
    n_cells=900, n_genes=300, n_programs=N_PROGRAMS, batch_effect=1.0, depth_sd=0.4, seed=0
):
    """Counts with programs of 30 genes, of which each shares 5 with the next."""
    random = np.random.default_rng(seed)
    members = np.zeros((n_genes, n_programs), bool)
    for k in range(n_programs):
        members[25 * k : 25 * k + 30, k] = True
    usage = random.gamma(4, 0.25, (n_cells, n_programs)) * (
        random.random((n_cells, n_programs)) < 0.3
    )
    batch = np.arange(n_cells) % 2
    means = random.lognormal(-0.5, 0.6, n_genes) * (1 + 5 * usage @ members.T)
    means[np.ix_(batch == 1, np.arange(0, n_genes, 6))] *= batch_effect
    counts = random.poisson(means * random.lognormal(0, depth_sd, (n_cells, 1)))
    adata = ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32))
    adata.var_names = [f"Gene{j}" for j in range(n_genes)]
    adata.obs["batch"] = pd.Categorical(np.array(["a", "b"])[batch])
    adata.obsm["usage"] = usage
    adata.varm["members"] = members
    return adata


def logged(adata, target_sum=1e4, base=None):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=target_sum)
    sc.pp.log1p(adata, base=base)
    return adata


def fit(adata, **options):
    return mb.tl.autoencoder(adata, **{"n_dims": 5, "copy": True} | options)


def encoded(query, reference, **options):
    return mb.tl.encode(query, reference, copy=True, **options).obsm["markerboost_encoded"]


def correlations(first, second):
    return np.corrcoef(first.T, second.T)[: first.shape[1], first.shape[1] :]


def assert_finds_the_programs(adata):
    assert adata.varm[KEY].any(axis=0).sum() == N_PROGRAMS
    found = correlations(adata.obsm["usage"], adata.obsm[KEY][:, :N_PROGRAMS])
    assert sorted(found.argmax(axis=1)) == list(range(N_PROGRAMS))
    assert found.max(axis=1).min() > 0.8
    for members, dimension in zip(adata.varm["members"].T, found.argmax(axis=1), strict=True):
        assert members[adata.varm[KEY][:, dimension] != 0].mean() >= 0.9


@pytest.fixture(scope="module")
def counts():
    return planted()


@pytest.fixture(scope="module")
def fitted(counts):
    return fit(counts)


def test_each_program_is_one_dimension_and_the_rest_are_empty(fitted):
    assert_finds_the_programs(fitted)
    summary = mb.get.summary_df(fitted, key=KEY)
    assert summary["group"].tolist() == [f"dim_{k}" for k in range(5)]
    assert summary["reason"][:3].tolist() == [""] * 3
    assert "depth" in summary["reason"][3]
    assert "noise" in summary["reason"][4]
    assert not fitted.obsm[KEY][:, N_PROGRAMS:].any()


def test_the_scores_are_the_centred_values_times_the_encoder(fitted, counts):
    values = logged(counts).X.toarray().astype(float)
    expected = (values - values.mean(axis=0)) @ fitted.varm[KEY]
    np.testing.assert_allclose(fitted.obsm[KEY], expected, atol=1e-5)


def test_shares_order_and_signs(fitted, counts):
    values = logged(counts).X.toarray().astype(float)
    scaled = (values - values.mean(axis=0)) / values.std(axis=0)
    errors = np.linalg.lstsq(fitted.obsm[KEY][:, :N_PROGRAMS], scaled)[1]
    shares = mb.get.summary_df(fitted, key=KEY)["variance_share"]
    assert shares.sum() == pytest.approx(1 - errors.sum() / scaled.size, rel=1e-4)
    assert shares.is_monotonic_decreasing
    assert (values.std(axis=0) @ fitted.varm[KEY][:, :N_PROGRAMS] > 0).all()


def test_held_out_scores_agree_with_a_plain_cross_validation(fitted, counts):
    values = logged(counts).X.toarray().astype(float)
    scaled = (values - values.mean(axis=0)) / values.std(axis=0)
    errors = np.zeros(2)
    for train, test in KFold(5, shuffle=True, random_state=0).split(scaled):
        pca = PCA(N_PROGRAMS).fit(scaled[train])
        errors[0] += (
            (pca.inverse_transform(pca.transform(scaled[test])) - scaled[test]) ** 2
        ).sum()
        part = fit(counts[train].copy())
        decoder = np.linalg.lstsq(part.obsm[KEY], scaled[train])[0]
        errors[1] += ((encoded(counts[test].copy(), part) @ decoder - scaled[test]) ** 2).sum()
    row = mb.get.summary_df(fitted, key=KEY).iloc[N_PROGRAMS - 1]
    found = row[["heldout_r2_pca", "heldout_r2"]].to_numpy(float)
    np.testing.assert_allclose(found, 1 - errors / scaled.size, atol=0.003)


@pytest.mark.parametrize(
    ("n_cells", "n_genes", "depth_sd"), [(60, 300, 0), (600, 300, 0.4), (600, 8, 0.4)]
)
def test_noise_and_depth_give_no_dimension(n_cells, n_genes, depth_sd, caplog):
    adata = fit(planted(n_cells, n_genes, n_programs=0, depth_sd=depth_sd))
    assert not adata.varm[KEY].any()
    assert "No dimension" in caplog.text
    mb.tl.stability(adata, key=KEY)
    assert mb.get.stability_df(adata, key=KEY).empty
    with pytest.raises(ValueError, match="Every dimension"):
        encoded(adata, adata)


def test_a_type_that_is_much_deeper_keeps_its_dimension():
    random = np.random.default_rng(0)
    deep = np.arange(600) % 2
    profiles = random.lognormal(-0.5, 0.6, 300) * np.array([[1.0], [5.0]])
    profiles[1, :30] *= 5
    counts = random.poisson(profiles[deep] * random.lognormal(0, 0.3, (600, 1)))
    adata = fit(ad.AnnData(sparse.csr_matrix(counts, dtype=np.float32)))
    assert np.abs(correlations(deep[:, None], adata.obsm[KEY][:, :1])) > 0.9


def test_no_dimension_is_a_batch_that_is_a_covariate():
    adata = planted(batch_effect=4.0)
    batch = (adata.obs[["batch"]] == "b").to_numpy(float)
    assert np.abs(correlations(batch, fit(adata).obsm[KEY][:, :4])).max() > 0.8
    adata = fit(adata, covariates="batch")
    assert_finds_the_programs(adata)
    np.testing.assert_allclose(batch.T @ adata.obsm[KEY], 0, atol=1e-8)
    np.testing.assert_allclose(
        encoded(adata, adata, covariates="batch"), adata.obsm[KEY], atol=1e-6
    )


def test_containers_and_orders_give_the_same_encoder(fitted, counts, tmp_path):
    counts.write_h5ad(tmp_path / "counts.h5ad")
    dense = counts.X.toarray()
    for adata in [
        ad.read_h5ad(tmp_path / "counts.h5ad", backed="r"),
        ad.AnnData(da.from_array(dense, chunks=(400, -1)), counts.obs, counts.var),
        logged(counts),
        counts[::-1, ::-1].copy(),
    ]:
        mb.tl.autoencoder(adata, n_dims=5, n_jobs=2)
        weights = adata.varm[KEY][adata.var_names.get_indexer(counts.var_names)]
        np.testing.assert_allclose(weights, fitted.varm[KEY], atol=1e-4)


def test_many_cells_are_cut_to_a_sample():
    adata = fit(planted(n_cells=33_000))
    assert_finds_the_programs(adata)
    np.testing.assert_allclose(adata.obsm[KEY].mean(axis=0), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_depth_is_no_dimension_among_far_more_genes_than_cells(seed):
    adata = fit(planted(n_cells=250, n_genes=3000, seed=seed))
    assert adata.varm[KEY].any(axis=0).sum() == N_PROGRAMS
    assert "depth" in mb.get.summary_df(adata, key=KEY)["reason"][N_PROGRAMS]


def test_many_genes_are_cut_to_the_variable_ones():
    adata = fit(planted(n_genes=5100))
    assert adata.uns[KEY]["params"]["mask_var"].sum() == 2000
    assert_finds_the_programs(adata)
    scaled = logged(adata)
    scaled.X = sc.pp.scale(scaled.X.toarray())
    with pytest.raises(ValueError, match="Pass a mask_var"):
        fit(scaled)
    assert_finds_the_programs(fit(scaled, mask_var=np.arange(5100) < 300, n_dims=N_PROGRAMS))


def test_mask_and_mandatory_genes(counts):
    mask = np.arange(counts.n_vars) % 2 == 0
    adata = fit(counts, mask_var=mask, mandatory_genes=["Gene200"])
    assert not adata.varm[KEY][~mask].any()
    given = mb.get.markers_df(adata, key=KEY).query("mandatory")
    assert given["names"].tolist() == ["Gene200"] * N_PROGRAMS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_dims": 0}, "n_dims"),
        ({"n_dims": 10**9}, "n_dims"),
        ({"stepno": "cv"}, "stepno"),
        ({"mandatory_genes": {"dim_0": ["Gene1"]}}, "one list"),
        ({"mask_var": np.arange(300) == 0}, "Fewer than two"),
        ({"key_added": "usage"}, "did not write"),
    ],
)
def test_bad_options_are_refused(counts, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(counts, **options)


def test_stability_tells_a_program_of_all_donors_from_one_of_a_single_donor(counts):
    adata = counts.copy()
    private = adata.obsm["usage"][:, 0] > 0
    adata.obs["donor"] = np.where(private, 0, np.arange(adata.n_obs) % 8).astype(str)
    adata = fit(adata)
    mb.tl.stability(adata, key=KEY, n_subsamples=6)
    summary = mb.get.summary_df(adata, key=KEY)
    np.testing.assert_array_equal(summary["dimension_frequency"], [1, 1, 1, np.nan, np.nan])
    stable = mb.get.stability_df(adata, key=KEY).query("stable")
    assert stable["group"].nunique() == N_PROGRAMS
    assert (stable["coefficient_mean"] > 0).all()
    assert adata[:, stable["names"].unique()].varm["members"].any(axis=1).all()

    mb.tl.stability(adata, key=KEY, n_subsamples=6, sample_key="donor")
    dimension = correlations(private[:, None], adata.obsm[KEY][:, :N_PROGRAMS]).argmax()
    summary = mb.get.summary_df(adata, key=KEY)[:N_PROGRAMS]
    assert summary["dimension_frequency"][dimension] == 0.5
    assert (summary["n_stable"] > 0).tolist() == [k != dimension for k in range(N_PROGRAMS)]


def test_a_saved_result_is_read_by_get_and_pl(fitted, counts, tmp_path):
    fitted.write_h5ad(tmp_path / "fitted.h5ad")
    adata = ad.read_h5ad(tmp_path / "fitted.h5ad")
    markers = mb.get.markers_df(adata, "dim_0", key=KEY)
    weights = adata[:, markers["names"].tolist()].varm[KEY][:, 0]
    np.testing.assert_array_equal(markers["coefficient"], weights)
    ends = mb.get.path_df(adata, "dim_0", key=KEY).groupby("rank")["coefficient"].last()
    np.testing.assert_array_equal(ends, weights)
    status = mb.get.genes_df(adata, [markers["names"][0], "Gene250"], "dim_0", key=KEY)["status"]
    assert status.tolist() == ["chosen", "outranked"]
    assert len(mb.pl.paths(adata, key=KEY, show=False)) == 5
    assert "mainplot_ax" in mb.pl.dotplot(adata, key=KEY, groupby="batch", show=False)
    plt.close("all")
    np.testing.assert_allclose(encoded(counts, adata), fitted.obsm[KEY], atol=1e-6)


def test_a_query_is_brought_to_the_fitted_genes_and_scale(fitted, counts):
    query = logged(counts, target_sum=500, base=2)[:, ::-1].copy()
    query.var_names = query.var_names.str.upper()
    np.testing.assert_allclose(encoded(query, fitted), fitted.obsm[KEY], atol=1e-4)
    np.testing.assert_allclose(encoded(counts[:1].copy(), fitted), fitted.obsm[KEY][:1], atol=1e-6)
    reference = fit(logged(counts, target_sum=500, base=2))
    np.testing.assert_allclose(encoded(counts, reference), reference.obsm[KEY], atol=1e-4)


def test_other_genes_stand_in_for_missing_ones(fitted, counts, caplog):
    scores = encoded(counts[:, np.arange(counts.n_vars) % 3 > 0].copy(), fitted)[:, :N_PROGRAMS]
    assert "they retain" in caplog.text
    whole = fitted.obsm[KEY][:, :N_PROGRAMS]
    assert correlations(scores, whole).diagonal().min() > 0.9
    np.testing.assert_allclose(scores.std(axis=0), whole.std(axis=0), rtol=0.1)
    with pytest.raises(ValueError, match="too few"):
        encoded(counts[:, 100:].copy(), fitted)
    with pytest.raises(ValueError, match="Choose another key_added"):
        encoded(fitted, fitted, key_added=KEY)
    query = fitted.copy()
    query.obsm["X_pca"] = np.zeros((query.n_obs, 2))
    with pytest.raises(ValueError, match="Choose another key_added"):
        encoded(query, fitted, key_added="X_pca")


def test_genes_that_a_join_filled_with_zeros_count_as_missing(fitted, counts):
    kept = np.arange(counts.n_vars) % 3 > 0
    filled = counts.copy()
    filled.X = sparse.csr_matrix(counts.X.toarray() * kept)
    expected = encoded(counts[:, kept].copy(), fitted)
    np.testing.assert_allclose(encoded(filled, fitted), expected, atol=1e-6)


def test_joined_studies_are_scored_on_the_genes_that_each_measured(fitted, counts):
    half = counts.n_obs // 2
    studies = [counts[:half].copy(), counts[half:, np.arange(counts.n_vars) % 3 > 0].copy()]
    expected = np.vstack([encoded(study, fitted) for study in studies])
    joined = ad.concat(studies, join="outer", fill_value=0)
    np.testing.assert_allclose(encoded(joined, fitted), expected, atol=1e-6)


def test_the_dot_plot_marks_genes_that_count_against_a_dimension():
    adata = fit(mb.datasets.simulate(400, 200, 2))
    markers = mb.get.markers_df(adata, "dim_0", key=KEY)
    axes = mb.pl.dotplot(
        adata, key=KEY, groups="dim_0", groupby="cell_type", n_genes=50, show=False
    )
    marked = [label.get_text().endswith("(−)") for label in axes["mainplot_ax"].get_xticklabels()]
    plt.close("all")
    assert any(marked)
    assert marked == (markers["coefficient"] < 0).tolist()
