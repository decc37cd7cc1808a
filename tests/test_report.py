import base64
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest

import markerboost as mb
from markerboost.pl._embedding import embedding

ATTACK = '<script>alert(1)</script><img src="http://x/">{{ 7 * 7 }}<!--/markerboost-->'


class Page(HTMLParser):
    """The text, the tags and the table rows of a report."""

    def __init__(self, path="report.html"):
        super().__init__()
        self.tags = []
        self.rows = []
        self.pieces = []
        self.feed(Path(path).read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())
        self.images = [attributes["src"] for tag, attributes in self.tags if tag == "img"]

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.start = len(self.pieces)

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self.rows[-1].append(" ".join("".join(self.pieces[self.start :]).split()))

    def handle_data(self, data):
        self.pieces.append(data)

    def row(self, first):
        return next(row for row in self.rows if row[0] == first)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def report(adata, **options):
    mb.report(adata, "report.html", **{"figures": False, **options})
    return Page()


def test_all_results_in_one_file_that_needs_no_network(counts):
    counts.obsm["X_umap"] = np.random.default_rng(0).normal(size=(900, 2))
    mb.tl.panel(counts, "cell_type", n_genes=5)
    mb.tl.allboost(counts, "cell_type", covariates="donor")
    mb.tl.stability(counts, n_subsamples=4)
    mb.tl.evaluate(counts, n_folds=2)
    mb.tl.annotate(counts, mb.get.model(counts))
    counts.write_h5ad("a.h5ad")
    mine = plt.figure()
    page = report(anndata.read_h5ad("a.h5ad"), figures=True)
    assert plt.get_fignums() == [mine.number]

    assert len(page.images) >= 6
    assert "A figure is missing" not in page.text
    for image in page.images:
        assert base64.b64decode(image.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    assert all(tag["href"].startswith("#") for _, tag in page.tags if "href" in tag)
    order = ["Markers (cell_type)", "A panel of 5 genes", "Labels from a model", "Settings"]
    assert " ".join(order) in page.text

    best = mb.get.markers_df(counts).iloc[0]
    summary = mb.get.summary_df(counts).iloc[0]
    _, n_cells, genes, _, why = page.row("type_0")
    assert int(n_cells) == summary["n_cells"]
    assert genes.startswith(best["names"])
    assert f"{summary['recall']:.0%} of its cells are recognised" in why
    shares = [f"{best[column]:.0%}" for column in ("pct_nz_group", "pct_nz_reference")]
    assert page.row(best["names"])[1:3] == shares
    assert "pct_nz" not in page.text
    assert page.row("stability: n_subsamples")[1] == "4"
    for words in (f"markerboost {mb.__version__}", "adjusted for donor", "on 4 half-samples"):
        assert words in page.text.rpartition("To paste into a paper")[2]


def test_trust_follows_the_checks(adata):
    """Two halves of one type share its markers, and cannot be told apart."""
    labels = adata.obs["cell_type"].astype(str)
    largest, second = labels.value_counts().index[:2]
    labels[(labels == second) & (np.arange(900) % 2 == 0)] = "half"
    adata.obs["cell_type"] = labels.astype("category").cat.add_categories("unused")
    mb.tl.allboost(adata, "cell_type")
    assert report(adata).row(largest)[3] == "Not checked"
    mb.tl.evaluate(adata)
    page = report(adata)
    assert page.row(largest)[3] == "Strong"
    assert page.row("half")[3] == "Weak"
    assert f"Confused with {second}" in page.row("half")[4]
    assert page.row("unused")[3:] == ["No markers", "No cells."]


def test_a_tree_and_names():
    counts = mb.datasets.simulate(1800, 400, 5, n_markers=8, fold_change=40, genes_per_cell=150)
    types = counts.obs["cell_type"]
    counts.obs["cluster"] = 2 * types.cat.codes + np.arange(1800) % 2
    genes = counts.var_names[counts.var["marker_of"] == "type_0"].tolist()
    mb.tl.tree(counts, "cluster")
    mb.tl.name_groups(counts, {ATTACK: genes, "twin": genes}, key="markerboost_tree")
    mb.tl.allboost(counts, "cell_type")
    mb.tl.name_groups(counts, {"first": genes})
    page = report(counts)
    assert "The 10 clusters were merged into 5 groups" in page.text
    _, name, n_cells, clusters = page.row("0 + 1")
    assert set(name.split(" or ")) == {ATTACK, "twin"}
    assert (int(n_cells), clusters) == ((types == "type_0").sum(), "0, 1")
    assert [row[:2] for row in page.rows].count(["Noise", "merged"]) == 5
    assert page.row("type_0")[1] == "first"
    assert page.row("type_4")[1] == "None fits"


@pytest.mark.parametrize(
    ("names", "marks"),
    [
        (["0 + 1", "2", "A", "3 + 4", "5"], {"B", "2", "A", "C", "5"}),
        (["T cell", "NK", "B cell", "Mono", "DC"], {"1", "NK", "2", "3", "DC"}),
    ],
)
def test_marks_on_the_embedding_stay_apart(adata, names, marks):
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(names)
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(900, 2))
    texts = embedding(adata, "X_umap", "cell_type").texts[:5]
    assert {text.get_text() for text in texts} == marks
    boxes = [text.get_window_extent() for text in texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 5


def test_users_text_stays_text(adata):
    adata.obs[ATTACK] = adata.obs["cell_type"].cat.rename_categories({"type_0": ATTACK + "γδ"})
    adata.var["symbol"] = ATTACK + adata.var_names
    mb.tl.allboost(adata, ATTACK)
    mb.tl.panel(adata, ATTACK, n_genes=3)
    mb.tl.annotate(adata, mb.get.model(adata))
    page = report(adata, gene_symbols="symbol", title=ATTACK)
    assert not {"script", "img"} & {tag for tag, _ in page.tags}
    assert page.row(ATTACK + "γδ")[2].startswith(ATTACK + "gene_")


def test_lower_genes_and_backups_are_shown_for_what_they_are(adata):
    adata.var["symbol"] = adata.var_names.str.upper()
    mb.tl.allboost(adata, "cell_type", direction="both")
    mb.tl.panel(adata, "cell_type", n_genes=3)
    page = report(adata, gene_symbols="symbol")
    markers = mb.get.markers_df(adata, gene_symbols="symbol")
    lower = set(markers["symbol"][markers["coefficient"] < 0])
    assert set(re.findall(r"(GENE_\d+) \(low\)", page.text)) == lower != set()
    assert "gene_" not in page.text.partition("Settings Methods")[2].partition("Settings")[0]


def test_results_of_format_1():
    adata = anndata.read_h5ad(Path(__file__).parent / "data" / "results_1.h5ad")
    page = report(adata, figures=True)
    assert not [tag for tag, attributes in page.tags if attributes.get("class") == "problem"]
    assert [tag for tag, _ in page.tags].count("section") == len(adata.uns) + 2


def test_other_kinds_of_fit(adata):
    adata.obs["score"] = adata.X[:, :40].toarray().sum(axis=1)
    mb.tl.programs(adata, "score")
    mb.tl.gblinear(adata, "cell_type", groups="type_0", reference=["type_1", "type_2"], n_genes=2)
    mb.tl.panel(adata, "cell_type", n_genes=2, groups="type_3", reference="type_4")
    page = report(adata)
    assert "for telling type_3 from type_4." in page.text
    assert "in 1 group, each compared with type_1 and type_2" in page.text
    assert "L1 penalty" in page.text
    assert page.row("score")[2].startswith("gene_")
    assert "score" not in [row[0] for row in report(adata, keys="markerboost").rows]


def test_what_has_gone_stale_is_said(adata, caplog):
    mb.tl.allboost(adata, "cell_type")
    mb.tl.allboost(adata, "lineage", key_added="coarse")
    adata.obs["lineage"] = np.roll(adata.obs["lineage"], 1)
    adata.X = adata.X * 2
    page = report(adata, figures=True)
    assert "'coarse' is stale" in page.text
    assert "A figure is missing here. The result 'markerboost' is stale" in page.text
    assert page.row("type_0")[2].startswith("gene_")
    assert caplog.text.count("The report lacks") == 2


def test_lost_labels_and_changed_types_are_said(adata):
    mb.tl.allboost(adata, "lineage")
    mb.tl.annotate(adata, mb.get.model(adata))
    mb.tl.responses(adata, "donor", within="cell_type", reference="donor_0", groups="donor_1")
    del adata.obs["markerboost_label"]
    adata.obs["cell_type"] = np.roll(adata.obs["cell_type"], 1)
    page = report(adata)
    assert "'markerboost_responses' is stale" in page.text
    assert "Run mb.tl.annotate first" in page.text
    assert page.row("lineage_0")[2].startswith("gene_")


def test_a_mistake_leaves_the_earlier_report(adata):
    Path("report.html").write_text("earlier")
    with pytest.raises(ValueError, match="holds no markerboost result"):
        report(adata)
    mb.tl.allboost(adata, "cell_type")
    with pytest.raises(KeyError, match="Did you mean 'markerboost'"):
        report(adata, keys="Markerboost")
    with pytest.raises(KeyError, match="column 'symbol'"):
        report(adata, gene_symbols="symbol")
    with pytest.raises(ValueError, match="a folder that exists"):
        mb.report(adata, "absent/report.html")
    with pytest.raises(ValueError, match=r"must end in \.html"):
        mb.report(adata, "data.h5ad")
    assert [path.read_text() for path in Path().iterdir()] == ["earlier"]


@pytest.mark.skipif(sys.platform == "win32", reason="no such rights, and links need a privilege")
def test_a_report_that_is_replaced_stays_private_and_linked(adata):
    mb.tl.allboost(adata, "cell_type")
    Path("private.html").touch(0o600)
    Path("report.html").symlink_to("private.html")
    mb.report(adata, "report.html", figures=False)
    assert Path("report.html").is_symlink()
    assert Page("private.html").rows
    assert Path("private.html").stat().st_mode & 0o777 == 0o600
