"""The package's layers: each imports only from those below it."""

import ast
from collections import Counter

from support.studies import ROOT

PACKAGE = ROOT / "src/shortcut_probe"
LAYERS = [
    {"cli"},
    {"__init__", "api", "arguments"},
    {"pipeline", "papers"},
    {"repairing"},
    {"auditing"},
    {"production"},
    {"discovery"},
    {"effects"},
    {"training"},
    {"cues"},
    {"models"},
    {"data"},
    {"probes", "stats", "report"},
    {"outputs"},
    {"migrations"},
    {"errors", "files", "fingerprints", "hub", "hub_ids", "own_code", "progress", "__version__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imported_parts(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                parts = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if parts[0] == "shortcut_probe":
                    yield parts[1] if parts[1:] else "__init__"


def test_no_layer_imports_from_one_above_it():
    upward = [
        (str(path), part)
        for path, tree in TREES.items()
        for part in imported_parts(tree)
        if DEPTH[part] < DEPTH[path.parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_each_class_has_a_name_of_its_own():
    names = Counter(
        node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in names.items() if count > 1] == []
