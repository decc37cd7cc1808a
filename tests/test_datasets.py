import numpy as np
import pytest
from scipy import stats

import markerboost as mb
from markerboost.datasets import _poisson


def test_structure():
    adata = mb.datasets.simulate(3000, 1000, 7, n_donors=3, genes_per_cell=150)
    sizes = adata.obs["cell_type"].value_counts()
    assert sizes.max() > 5 * sizes.min() > 0
    assert (adata.obs.groupby("cell_type", observed=True)["lineage"].nunique() == 1).all()
    assert adata.obs[["lineage", "donor"]].nunique().tolist() == [3, 3]
    assert adata.X.nnz / 3000 == pytest.approx(150, rel=0.15)
    for truth, column in [("marker_of", "cell_type"), ("lineage_marker_of", "lineage")]:
        for name in adata.obs[column].cat.categories:
            x = adata[:, adata.var[truth] == name].X.toarray()
            inside = (adata.obs[column] == name).to_numpy()
            assert (x[inside].mean(axis=0) > 3 * x[~inside].mean(axis=0)).tolist() == [True] * 10


def test_seed():
    a, b, c = (mb.datasets.simulate(2500, 200, rng=seed).X for seed in (1, 1, 2))
    assert (a != b).nnz == 0 < (a != c).nnz


@pytest.mark.parametrize("rate", [0.05, 0.8, 6.0])
def test_counts_are_poisson(rate):
    counts = (
        _poisson(np.full((4, 100, 500), rate), 500, np.random.default_rng(0)).toarray().astype(int)
    )
    shares = np.bincount(counts.ravel()) / counts.size
    np.testing.assert_allclose(shares, stats.poisson.pmf(np.arange(len(shares)), rate), atol=0.003)


def test_too_few_genes():
    with pytest.raises(ValueError, match="need 110 genes"):
        mb.datasets.simulate(100, 50)


@pytest.mark.parametrize(("conditions", "per_donor"), [("paired", 2), ("unpaired", 1)])
def test_planted_responses(conditions, per_donor):
    adata = mb.datasets.simulate(6000, 200, 2, conditions=conditions, donor_effect=0)
    assert (adata.obs.groupby("donor")["condition"].nunique() == per_donor).all()
    treated = (adata.obs["condition"] == "treated").to_numpy()
    planted = adata.var["response_of"].notna().to_numpy()
    assert adata.var["response_of"].value_counts().to_dict() == {
        "shared": 6,
        "type_0": 6,
        "type_1": 0,
    }
    for name in ("type_0", "type_1"):
        cells = (adata.obs["cell_type"] == name).to_numpy()
        x = adata.X[:, planted].toarray()
        changes = np.log2(x[cells & treated].mean(axis=0) / x[cells & ~treated].mean(axis=0))
        expected = 2 * adata.var["response_sign"] * adata.var["response_of"].isin(["shared", name])
        np.testing.assert_allclose(changes, expected[planted], atol=0.9)


def test_too_few_genes_for_the_responses():
    with pytest.raises(ValueError, match="responses need 30 genes, but the markers leave 10"):
        mb.datasets.simulate(100, 120, conditions="paired")
