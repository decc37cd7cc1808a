"""Imports run one way, in the order of the table in docs/architecture.md."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "markerboost"
TREES = {
    path.relative_to(PACKAGE): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
}


def depths():
    """Each layer's row in the table."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    section = page.split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {name: row for row, cell in enumerate(rows) for name in re.findall(r"`(\w+)`", cell)}


def layer(path):
    return path.parts[0].removesuffix(".py")


def imports(path):
    """The parts of each imported name, also in functions, and the name that it is bound to."""
    package = ".".join(["markerboost", *path.parts[:-1]])
    for node in ast.walk(TREES[path]):
        if isinstance(node, ast.Import):
            for alias in node.names:
                parts = alias.name.split(".")
                yield parts, alias.asname or parts[0]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield [*module.split("."), alias.name], alias.asname or alias.name


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_the_table_names_every_layer():
    assert set(depths()) == set(map(layer, TREES)) - {"__init__"}


def test_imports_run_downwards():
    rows = depths()
    # A name of the top-level package may come from any layer, so only the first row may use one.
    upwards = [
        f"{path}: {'.'.join(parts)}"
        for path in TREES
        if layer(path) != "__init__"
        for parts, _ in imports(path)
        if parts[0] == "markerboost"
        and (target := [*parts, ""][1]) not in (layer(path), "__version__")
        and rows.get(target, 1) <= rows[layer(path)]
    ]
    assert upwards == []


@pytest.mark.parametrize("name", ["_methods", "_solvers", "_matrix"])
def test_the_lower_layers_know_only_arrays(name):
    used = {parts[0] for path in TREES if layer(path) == name for parts, _ in imports(path)}
    assert "numpy" in used
    assert not used & {"anndata", "pandas", "scanpy"}


def test_nothing_private_comes_from_other_packages():
    private = []
    for path, tree in TREES.items():
        foreign = [(parts, bound) for parts, bound in imports(path) if parts[0] != "markerboost"]
        names, bound = [parts for parts, _ in foreign], {bound for _, bound in foreign}
        # Attributes count too, as in `sc._utils`.
        chains = (ast.unparse(n).split(".") for n in ast.walk(tree) if isinstance(n, ast.Attribute))
        names += [parts for parts in chains if parts[0] in bound and "".join(parts).isidentifier()]
        private += [f"{path}: {'.'.join(parts)}" for parts in names if any(map(is_private, parts))]
    assert private == []
