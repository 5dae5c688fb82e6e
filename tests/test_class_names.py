"""No two classes of the package share a name, so that a search for one finds only that class."""

import ast
from collections import Counter

from support.studies import ROOT


def test_each_class_has_a_name_of_its_own():
    names = Counter()
    for path in (ROOT / "src/shortcut_probe").rglob("*.py"):
        module = ast.parse(path.read_text())
        names.update(node.name for node in module.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
