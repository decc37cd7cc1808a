import json
import os
import re
import signal
import subprocess
import sys
import zipfile
from contextlib import ExitStack
from pathlib import Path

import anndata
import h5py
import matplotlib
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scanpy as sc
from click.testing import CliRunner
from commands import assert_explained, assert_same_markers, contents, refused, run, table
from matplotlib.image import imread
from numpy.testing import assert_allclose
from scipy import sparse

import markerboost as mb
from markerboost.cli import _formats, _gene_lists, _write, main

FIND = "find data.h5ad --groupby cell_type --out out"
PANEL = "panel data.h5ad --groupby cell_type --n-genes 6 --out out"
ANNOTATE = "annotate data.h5ad --model given.json --out out"


@pytest.fixture(autouse=True)
def _workspace(tmp_path, monkeypatch, counts):
    monkeypatch.chdir(tmp_path)
    save(counts)
    # The report's own tests draw its figures.
    monkeypatch.setattr("markerboost._report.view._image", lambda *_: None)


@pytest.fixture
def _no_figures(monkeypatch):
    """Drawing takes most of a run's time."""
    monkeypatch.setattr("markerboost.cli._figures.save", lambda *_: None)


quick = pytest.mark.usefixtures("_no_figures")


def save(adata, name="data.h5ad", **options):
    if name.endswith(".h5ad"):
        adata.write_h5ad(name, **options)
        return
    store = Path(name.removesuffix(".zip"))
    adata.write_zarr(store, **options)
    if name.endswith(".zip"):
        with zipfile.ZipFile(name, "w") as archive:
            for path in filter(Path.is_file, store.rglob("*")):
                archive.write(path, path.relative_to(store))


@pytest.mark.parametrize("preset", [sc.Preset.ScanpyV1, sc.Preset.ScanpyV2Preview])
def test_demo(preset):
    with sc.settings.override(preset=preset):
        assert "95 cells  CD79A MS4A1" in run("demo")
    assert "CD79A" in Path("markerboost_demo.html").read_text(encoding="utf-8")
    assert Path("markerboost_demo.png").read_bytes().startswith(b"\x89PNG")


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from markerboost.cli import main\n"
        "for command in [], *([name] for name in main.commands):\n"
        "    main([*command, '--help'], standalone_mode=False)\n"
        "print({'numpy', 'pandas', 'matplotlib'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.count("Usage:") == 1 + len(main.commands)
    assert output.endswith("set()\n")


def test_find(counts):
    before = Path("data.h5ad").read_bytes()
    output = run(f"{FIND} --stability --n-subsamples 6 --evaluate --n-folds 2 --sample-key donor")
    mb.tl.allboost(counts, "cell_type", sample_key="donor")
    mb.tl.stability(counts, n_subsamples=6, sample_key="donor")
    mb.tl.evaluate(counts, n_folds=2, sample_key="donor")
    assert_same_markers(counts)
    assert_allclose(table("markers")["frequency"], mb.get.markers_df(counts)["frequency"])
    assert_allclose(table("summary")["f1"], mb.get.summary_df(counts)["f1"])
    assert (table("confusion").set_index("group") == mb.get.confusion_df(counts)).all(axis=None)
    assert " ".join(mb.get.marker_dict(counts)["type_0"]) in output
    assert output.count("Pass --no-normalize") == 1
    assert mb.load_model("out/model.json").genes == mb.get.model(counts).genes

    sheets = pd.read_excel("out/markers.xlsx", sheet_name=None)
    settings = sheets.pop("settings").set_index("setting")["value"]
    assert settings["markerboost"] == mb.__version__
    assert settings["stability: n_subsamples"] == "6"
    assert settings["command"].startswith("markerboost find data.h5ad --groupby cell_type --out")
    del sheets["columns"]
    assert " ".join(sheets) == "markers summary alternatives paths stability confusion"
    for name, sheet in sheets.items():
        pd.testing.assert_frame_equal(sheet, table(name), check_dtype=False)
    for name in ("dotplot", "coefficients", "paths", "stability", "confusion"):
        assert Path(f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
    assert len(os.listdir("out")) == 14
    assert Path("data.h5ad").read_bytes() == before


@quick
@pytest.mark.parametrize(
    ("flags", "tool", "keywords"),
    [
        ("--method gblinear --n-genes 3", "gblinear", {"n_genes": 3}),
        ("--method gblinear --alpha 0.05", "gblinear", {"alpha": 0.05}),
        ("--stepno 7 --nu 0.3 --csf 1", "allboost", {"stepno": 7, "nu": 0.3, "csf": 1}),
        ("--stepno cv --seed 3", "allboost", {"stepno": "cv", "rng": 3}),
        ("--no-normalize --reference rest", "allboost", {"normalize": False}),
        ("--covariate donor --n-jobs 1", "allboost", {"covariates": "donor"}),
        (
            "--group type_0 --reference type_1 --reference type_2",
            "allboost",
            {"groups": "type_0", "reference": ["type_1", "type_2"]},
        ),
        (
            "--direction both --min-fraction 0 --noise-level none",
            "allboost",
            {"direction": "both", "min_fraction": 0, "noise_level": None},
        ),
        ("--min-fold-change 12", "allboost", {"min_fold_change": 12}),
    ],
)
def test_options_reach_the_library(counts, flags, tool, keywords):
    run(f"{FIND} {flags}")
    getattr(mb.tl, tool)(counts, "cell_type", **keywords)
    assert_same_markers(counts)


@pytest.mark.parametrize(
    ("name", "compat"),
    [("a.h5ad", "0.13"), ("a.h5ad", "0.14"), ("a.zarr", "0.14"), ("a.zarr.zip", "0.13")],
)
def test_every_matrix_of_every_store(counts, name, compat):
    counts.raw = counts.copy()
    counts = counts[:, :300].copy()
    counts.layers["a"] = np.sqrt(counts.X.toarray())
    save(counts, name, compat=compat)
    before = contents()
    command = f"find {name} --groupby cell_type --out out --csv-only --overwrite"
    for flags, keywords in {
        "": {},
        "--layer a": {"layer": "a"},
        "--raw": {"use_raw": True},
    }.items():
        mb.tl.allboost(counts, "cell_type", **keywords)
        for where in ("--from-disk", "--in-memory"):
            run(f"{command} {where} {flags}")
            assert_same_markers(counts)
    assert before.items() <= contents().items()


@pytest.mark.parametrize("compat", ["0.13", "0.14"])
@pytest.mark.parametrize("name", ["data.h5ad", "data.zarr"])
def test_only_what_is_needed_is_loaded(counts, name, compat):
    layer = "a/b" if compat == "0.14" else "a"
    counts.layers[layer] = counts.X.copy()
    counts.obsm.update(X_pca=np.ones((900, 9)), X_umap=np.ones((900, 2)))
    counts.uns.update(log1p={"base": 2}, cell_type_colors=["red"] * 5, other=1)
    save(counts, name, compat=compat)
    with ExitStack() as files:
        adata = _formats.read(Path(name), _formats.Wanted(layer, False, None), files)
        assert list(adata.obsm) == ["X_umap"]
        assert sparse.issparse(adata.layers[layer])
        assert isinstance(adata.X, anndata.abc.CSRDataset)
        assert set(adata.uns) == {"log1p", "cell_type_colors"}
        assert adata.uns["log1p"] == {"base": 2}
        pd.testing.assert_frame_equal(adata.obs, counts.obs)


def test_a_large_matrix_stays_on_disk(counts):
    with h5py.File("data.h5ad", "r+") as file:
        del file["X"], file["var"]
        anndata.io.write_elem(file, "var", pd.DataFrame(index=np.arange(300_000).astype(str)))
        file.create_dataset("X", (counts.n_obs, 300_000), float)  # 2.01 GiB, never written
    with ExitStack() as files:
        adata = _formats.read(Path("data.h5ad"), _formats.Wanted(None, False, None), files)
        assert isinstance(adata.X, h5py.Dataset)


@pytest.mark.parametrize("name", ["data.h5ad", "data.zarr"])
def test_fold_changes_follow_the_stored_base(counts, name):
    # Without normalising first, the values themselves cannot tell the base.
    counts.X = counts.X.multiply(np.random.default_rng(0).uniform(1, 3, counts.shape)).tocsr()
    natural = counts.copy()
    sc.pp.log1p(natural)
    mb.tl.allboost(natural, "cell_type")
    sc.pp.log1p(counts, base=2)
    save(counts, name, compat="0.14")
    run(f"find {name} --groupby cell_type --out out --csv-only")
    expected = mb.get.markers_df(natural)["logfoldchanges"]
    assert_allclose(table("markers")["logfoldchanges"], expected, rtol=1e-5)


def test_a_name_that_the_output_cannot_encode(counts):
    counts.obs["cell_type"] = counts.obs["cell_type"].cat.rename_categories({"type_0": "γδ T"})
    save(counts)
    result = CliRunner(charset="cp1252").invoke(main, f"{FIND} --csv-only".split())
    assert result.exit_code == 0
    assert r"\u03b3\u03b4 T" in result.stdout
    assert "γδ T" in table("summary")["group"].tolist()


def test_results_are_drafted_with_the_rights_of_their_folder(monkeypatch):
    """On Windows a file keeps the rights of the folder in which it was made."""
    modes = []
    monkeypatch.setattr(
        mb.MarkerModel, "save", lambda _, path: modes.append(path.parent.stat().st_mode)
    )
    run(f"{FIND} --no-figures")
    assert modes == [Path("out").stat().st_mode]


def test_codes_or_a_quantity(counts):
    counts.obs["age"] = np.array([20, 35, 41, 70])[counts.obs["donor"].cat.codes]
    save(counts)
    command = f"{FIND} --csv-only --overwrite --covariate age"
    assert refused(command).endswith("Name it in --categorical or in --numeric.")
    run(f"{command} --categorical age")
    assert_same_markers(mb.tl.allboost(counts, "cell_type", covariates="donor", copy=True))
    run(f"{command} --numeric age")
    counts.obs["age"] = counts.obs["age"] + 0.5
    assert_same_markers(mb.tl.allboost(counts, "cell_type", covariates="age", copy=True))
    assert "--numeric donor: " in refused(f"{command} --numeric donor")


@quick
def test_scaled_genes_under_ids_beside_raw(adata):
    symbols = adata.var_names
    adata.var = pd.DataFrame({"feature_name": symbols}, [f"ENSG{k:011}" for k in range(400)])
    mb.tl.allboost(adata, "cell_type", mandatory_genes="gene_399")
    scaled = adata[:, :50].copy()
    scaled.X = scaled.X.toarray() - 1
    scaled.raw = adata
    del scaled.uns["markerboost"], scaled.varm["markerboost"]
    save(scaled)
    Path("genes.txt").write_text("gene_399")
    output = run(f"{FIND} --include genes.txt")
    assert output.count("pass --no-raw") == 1
    assert_same_markers(adata)
    assert "gene_399" in output
    assert "ENSG" not in Path("out/report.html").read_text("utf-8").split('id="settings"')[0]
    run(f"{FIND} --no-raw --overwrite --csv-only")
    assert set(table("markers")["names"]) <= set(scaled.var_names)


def test_a_model_of_the_markers_alone(counts):
    run(f"{FIND} --no-figures --evaluate --n-folds 2 --no-tiebreakers")
    mb.tl.allboost(counts, "cell_type")
    mb.tl.evaluate(counts, n_folds=2, tiebreakers=False)
    assert_allclose(table("summary")["f1"], mb.get.summary_df(counts)["f1"])
    assert set(mb.load_model("out/model.json").genes) == set(table("markers")["names"])
    assert "further genes" not in Path("out/report.html").read_text("utf-8")


def test_explain(counts):
    run(f"{FIND} --csv-only --explain gene_1 --explain gene_399")
    mb.tl.allboost(counts, "cell_type")
    columns = ["group", "names", "status"]
    expected = mb.get.genes_df(counts, ["gene_1", "gene_399"])
    assert table("genes")[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()


def test_no_figures(counts):
    run(f"{PANEL} --no-figures")
    assert len(table("panel")) == 6
    assert not list(Path().rglob("*.png"))


@quick
@pytest.mark.parametrize("command", [FIND, PANEL, ANNOTATE])
def test_csv_only(counts, command):
    mb.tl.allboost(counts, "cell_type")
    mb.get.model(counts).save("given.json")
    run(command)
    tables = {path: content for path, content in contents("out").items() if path.suffix == ".csv"}
    assert 0 < len(tables) < len(contents("out"))
    run(f"{command} --csv-only --overwrite")
    assert contents("out") == tables


def test_panel_then_annotate(counts):
    run(f"{PANEL} --figure-format pdf --figure-format svg")
    mb.tl.panel(counts, "cell_type", n_genes=6)
    assert table("panel")["names"].tolist() == mb.get.panel_df(counts)["names"].tolist()
    assert Path("out/panel.pdf").read_bytes().startswith(b"%PDF")
    assert ">Accuracy<" in Path("out/panel.svg").read_text(encoding="utf-8")

    model = mb.get.model(counts, key="markerboost_panel")
    mb.tl.annotate(counts, model)
    save(counts, "labelled.zarr")
    run("annotate labelled.zarr --model out/panel_model.json --out out --from-disk")
    labels, expected = table("labels").fillna({"label": ""}), counts.obs["markerboost_label"]
    assert labels["cell"].tolist() == counts.obs_names.tolist()
    assert labels["label"].tolist() == expected.cat.add_categories("").fillna("").tolist()
    assert_allclose(
        table("probabilities")[model.groups], counts.obsm["markerboost_label"], atol=1e-6
    )
    sizes = table("label_counts").fillna("").set_index("label")["n_cells"]
    assert sizes[sizes > 0].to_dict() == labels["label"].value_counts().to_dict()

    run("annotate data.h5ad --model out/panel_model.json --out out --majority-by donor --overwrite")
    assert table("labels").groupby(counts.obs["donor"].tolist())["label"].nunique().max() <= 1


@quick
def test_names_stay_text(counts):
    groups = ["=1+1", "γδ T/x", "-1", "{=A1}", "group"]
    genes = ["MARCH1", "SEPT2", "@SUM(1)", "1e5"]
    counts.obs["cell_type"] = counts.obs["cell_type"].cat.rename_categories(groups)
    counts.var_names = [*genes, *counts.var_names[4:]]
    counts.obs_names = ["+A1", *counts.obs_names[1:]]
    save(counts)
    Path("genes.txt").write_text("\n".join(genes))
    run(f"{FIND} --include genes.txt --evaluate --n-folds 2")
    run("annotate data.h5ad --model out/model.json --out out")

    books = map(openpyxl.load_workbook, ["out/markers.xlsx", "out/labels.xlsx"])
    cells = [cell for book in books for sheet in book for row in sheet for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n", "b"}
    assert {*groups, *genes, "+A1"} <= {cell.value for cell in cells if cell.number_format == "@"}
    escaped = ["'=1+1", *groups[1:]]
    assert table("summary")["group"].tolist() == escaped
    assert table("probabilities").columns.tolist() == ["cell", *escaped]
    assert table("labels")["cell"][0] == "'+A1"
    assert {"MARCH1", "'@SUM(1)"} <= set(table("markers")["names"])


def test_every_kind_of_value_is_written():
    columns = {
        "name": ["1", 'a,"é"\nb', None],
        "n": [1, 2, 3],
        "x": [np.nan, 1 / 3, -np.inf],
        "flag": [True, False, True],
        "label": pd.Categorical([None, "=A1", "x" * 40_000]),
        "none": [None] * 3,
    }
    # The last column stands for a group that is named like the first.
    titles = [*list(columns)[:-1], "name"]
    frame = pd.DataFrame(columns).set_axis(titles, axis=1)
    _write.csv(frame, Path("table.csv"))
    assert Path("table.csv").read_text("utf-8") == (
        "name,n,x,flag,label,name\n1,1,,True,,\n"
        f'"a,""é""\nb",2,0.33333333,False,\'=A1,\n,3,-inf,True,{"x" * 40_000},\n'
    )
    _write.workbook({"full": frame, "empty": frame[:0]}, Path("book.xlsx"))
    book = openpyxl.load_workbook("book.xlsx")
    assert list(book["full"].values) == [
        tuple(titles),
        ("1", 1, None, True, None, None),
        ('a,"é"\nb', 2, 1 / 3, False, "=A1", None),
        (None, 3, "-inf", True, "x" * 32_767, None),
    ]
    assert list(book["empty"].values) == [tuple(titles)]
    assert all(sheet.freeze_panes == "A2" and sheet["A1"].font.bold for sheet in book)


def test_png_figures_follow_the_savefig_settings():
    command = "tree data.h5ad --groupby lineage --out out --overwrite"
    with matplotlib.rc_context({"savefig.facecolor": "black", "savefig.bbox": "tight"}):
        run(command)
    changed = imread("out/tree.png")
    run(command)
    plain = imread("out/tree.png")
    assert (changed[0, 0, 0], plain[0, 0, 0]) == (0, 1)
    assert changed.shape != plain.shape


def test_commands_without_figures_do_not_import_matplotlib():
    script = (
        "import sys; from markerboost.cli import main;"
        f"main({FIND.split()} + ['--no-figures'], standalone_mode=False);"
        "print({'matplotlib', 'scanpy'} & set(sys.modules))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert output.stdout.splitlines()[-1] == b"set()"


def test_a_table_too_long_for_a_sheet(capsys):
    tables = {"long": pd.DataFrame({"a": range(2**20)}), "short": pd.DataFrame({"a": [1, 2]})}
    _write.workbook(tables, Path("book.xlsx"))
    assert openpyxl.load_workbook("book.xlsx").sheetnames == ["short"]
    assert "long.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        b"A\nB",
        b"\xef\xbb\xbfA\r\nB\r\n",
        b"\n A\t\n\n\xc2\xa0B \n\n",
        b"A\rB\r",
        b"A\nB\nA\n",
        b'"A"\n""\n"B"\n',
        b"# T cells, sorted\nA,\nB,\n",
    ],
)
def test_gene_list(content):
    Path("genes.txt").write_bytes(content)
    assert _gene_lists.gene_list(Path("genes.txt")) == ["A", "B"]


@quick
@pytest.mark.parametrize(("command", "name"), [(FIND, "markers"), (PANEL, "panel")])
def test_lists_by_name_or_symbol(counts, command, name):
    counts.var["symbol"] = counts.var_names.str.upper()
    counts.var["marker"] = counts.var["marker_of"].notna()
    save(counts)
    markers = counts.var["symbol"][counts.var["marker"]].tolist()
    others = counts.var_names[~counts.var["marker"]].tolist()
    Path("include.txt").write_text(others[0])
    Path("exclude.txt").write_text("\n".join([*markers[:5], "absent"]))
    Path("candidates.txt").write_text("\n".join(markers[:15] + others[1:]))
    output = run(
        f"{command} --gene-symbols symbol --include include.txt --exclude exclude.txt "
        "--candidates candidates.txt --mask-var marker --skip-unknown-genes"
    )
    chosen = set(table(name)["symbol"])
    assert {others[0].upper()} < chosen <= {others[0].upper(), *markers[5:15]}
    assert "'absent'" in output
    assert set(json.loads(next(Path("out").glob("*.json")).read_bytes())["genes"]) == chosen


def test_empty_signatures_still_give_tables(counts):
    counts.obs["cell_type"] = np.random.default_rng(0).permutation(counts.obs["cell_type"])
    save(counts)
    output = run(f"{FIND} --noise-level 1e-6 --stability --n-subsamples 4 --evaluate --n-folds 2")
    assert table("markers").empty
    assert table("summary")["reason"].notna().all()
    assert "No model.json" in output
    assert len(os.listdir("out")) == 13


@quick
def test_a_model_that_fails_is_an_error(counts):
    counts.var["symbol"] = "same"
    save(counts)
    result = CliRunner().invoke(main, f"{FIND} --gene-symbols symbol".split())
    assert result.exit_code == 1
    assert "No model.json: The name 'same' is ambiguous" in result.output
    assert len(table("markers"))


def test_a_figure_that_fails_is_an_error(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.draw", lambda *_, **__: 1 / 0)
    result = CliRunner().invoke(main, PANEL.split())
    assert result.exit_code == 1
    assert "No panel figure" in result.output
    assert {path.suffix for path in Path("out").iterdir()} == {".csv", ".xlsx", ".json", ".html"}


@pytest.mark.parametrize("part", ["X/data", "obs/cell_type/codes", "var/_index"])
def test_a_store_that_lacks_a_chunk(counts, part):
    save(counts, "data.zarr")
    next(path for path in Path("data.zarr", part).rglob("0") if path.is_file()).unlink()
    assert "are missing" in refused(FIND.replace("h5ad", "zarr"))


@quick
def test_overwriting(monkeypatch):
    run(f"{FIND} --evaluate --n-folds 2")
    Path("out/mine.txt").write_text("kept")
    with monkeypatch.context() as patch:
        patch.delattr(_formats, "read")  # the refusal comes before any reading
        assert "--overwrite" in refused(FIND)
    output = run(f"{FIND} --overwrite --n-genes 2")
    assert "Replaced: markers.csv, summary.csv" in output
    assert "Removed, as left from an earlier run: confusion.csv\n" in output
    assert len(table("markers")) == 10
    assert not Path("out/confusion.csv").exists()
    assert Path("out/mine.txt").read_text() == "kept"


@quick
def test_a_failed_write_leaves_earlier_results_whole(monkeypatch):
    def disk_full(*_):
        raise OSError(28, "No space left on device")

    run(FIND)
    monkeypatch.setattr(mb.MarkerModel, "save", disk_full)
    assert "No space left" in refused(f"{FIND} --overwrite --n-genes 2")


@pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without asking it")
def test_sigterm_leaves_nothing(monkeypatch):
    Path("out").mkdir()
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(_write, "workbook", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert CliRunner().invoke(main, FIND.split()).exit_code == 143
    assert os.listdir("out") == []
    assert signal.getsignal(signal.SIGTERM) == before


@quick
def test_commands_share_one_report():
    def sections():
        return re.findall(r'<section id="(\w+)"', Path("out/report.html").read_text("utf-8"))[:-2]

    run(PANEL)
    run(FIND)
    assert sections() == ["find", "panel"]
    run(f"{PANEL} --overwrite --n-genes 4")
    page = Path("out/report.html").read_text("utf-8")
    assert "A panel of 4 genes" in page
    assert "A panel of 6 genes" not in page
    assert sections() == ["find", "panel"]
    run(f"{FIND} --overwrite --csv-only")
    assert sections() == ["panel"]


@quick
def test_a_report_of_another_origin_is_kept():
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert "report.html exists" in refused(FIND)
    run(f"{FIND} --csv-only")
    assert Path("out/report.html").read_text() == "mine"


@quick
def test_the_workbooks_explain_every_column(counts):
    counts.var["symbol"] = counts.var_names.str.upper()
    save(counts)
    options = "--gene-symbols symbol"
    checks = "--stability --n-subsamples 4 --evaluate --n-folds 2 --sample-key donor"
    run(f"{FIND} {options} {checks} --explain gene_1")
    run(f"{PANEL} {options}")
    run(f"annotate data.h5ad --model out/model.json --out out {options}")
    assert_explained("markers.xlsx", "panel.xlsx", "labels.xlsx")


@pytest.mark.parametrize("name", ["data.h5ad", "data.zarr"])
def test_subset(counts, name):
    counts.layers["a"] = counts.X.toarray()
    save(counts, name)
    chosen = counts.obs.eval("donor in ['donor_0', 'donor_2'] and lineage == 'lineage_0'")
    expected = mb.tl.allboost(counts[chosen].copy(), "cell_type", copy=True)
    command = (
        f"find {name} --groupby cell_type --out out --csv-only --overwrite "
        "--subset donor=donor_0 --subset lineage=lineage_0 --subset donor=donor_2"
    )
    for flags in ("", "--from-disk", "--from-disk --layer a"):
        run(f"{command} {flags}")
        assert_same_markers(expected)
        assert table("summary")["group"].tolist() == ["type_0", "type_1", "type_2"]


def test_a_figure_that_cannot_be_written_leaves_no_results(monkeypatch):
    def disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    Path("out").mkdir()
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", disk_full)
    assert "No space left" in refused(PANEL)


def test_inputs_are_never_outputs(counts):
    save(counts, "data.zarr")
    assert "change the input" in refused("find data.zarr --groupby cell_type --out data.zarr/out")
    Path("out").mkdir()
    Path("out/panel.csv").write_text("gene_1")
    assert "change the input" in refused(f"{PANEL} --include out/panel.csv --overwrite")
    Path("out/paths.png").mkdir()
    assert "a folder has that name" in refused(f"{FIND} --overwrite")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fnid", "No such command"),
        ("--bad", "No such option"),
        ("find data.h5ad --out out", "--groupby"),
        (FIND.replace("data", "none"), "does not exist"),
        (FIND.replace("data.h5ad", "genes.txt"), "as an h5ad, h5mu"),
        (FIND.replace("data", "cut"), "as an h5ad, h5mu"),
        (FIND.replace("data", "other"), "no AnnData"),
        (FIND.replace("data.h5ad", "folder"), "as a zarr store"),
        (FIND.replace("data.h5ad", "cut.zarr.zip"), "as a zarr store"),
        (f"{FIND} --out genes.txt/out", "no writable folder"),
        (f"{FIND} --groupby celltype", "Did you mean 'cell_type'"),
        (f"{FIND} --groupby n_genes", "column 'n_genes'"),
        (f"{FIND} --layer a", "no layer 'a'"),
        (f"{FIND} --subset donor", "not of the form COLUMN=VALUE"),
        (f"{FIND} --subset Donor=donor_1", "Did you mean 'donor'"),
        (f"{FIND} --subset donor=Donor_1", "Did you mean 'donor_1'"),
        (f"{FIND} --subset donor=donor_1 --layer a", "no layer 'a'"),
        (f"{FIND} --subset cell_type=type_0 --subset lineage=lineage_1", "No cell meets"),
        (f"{FIND} --raw", "--raw, but"),
        (f"{FIND} --gene-symbols a", "no adata.var column 'a'"),
        (f"{FIND} --stepno many", "neither a whole number nor 'cv'"),
        (f"{FIND} --alpha 1", "--alpha needs --method gblinear"),
        (f"{FIND} --n-folds 3", "--n-folds needs --evaluate"),
        (f"{FIND} --evaluate --sample-key Donor", "Did you mean 'donor'"),
        (f"{FIND} --evaluate --n-folds 1", "--n-folds must be"),
        (f"{FIND} --include typo.txt", "typo.txt: There is no gene 'GENE_2'. Did you mean"),
        (f"{FIND} --include wide.txt", "not UTF-8"),
        (f"{FIND} --include table.csv", "Line 2 of table.csv holds 'gene_2', 'yes'"),
        (f"{FIND} --include blank.txt", "names no genes"),
        (f"{FIND} --include genes.txt --exclude genes.txt", "both in --include and in --exclude"),
        (f"{PANEL} --candidates genes.txt", "--n-genes is 6, but only 1"),
        (ANNOTATE, "not a markerboost model"),
    ],
)
def test_a_mistake_is_one_line(command, message):
    files = {
        "genes.txt": b"gene_1",
        "typo.txt": b"gene_1\nGENE_2",
        "blank.txt": b" \n",
        "wide.txt": "gene_1".encode("utf-16"),
        "given.json": b"{}",
        "cut.zarr.zip": b"PK",
        "cut.h5ad": Path("data.h5ad").read_bytes()[:5000],
        "table.csv": b"gene_1,\ngene_2,yes",
    }
    for name, content in files.items():
        Path(name).write_bytes(content)
    Path("folder").mkdir()
    h5py.File("other.h5ad", "w").close()
    assert message in refused(command)


def test_traceback():
    result = CliRunner().invoke(main, f"--traceback {FIND} --layer a".split())
    assert isinstance(result.exception, KeyError)
