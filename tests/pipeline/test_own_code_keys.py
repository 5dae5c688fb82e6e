"""A key changes whenever the result of a user's code does. Running that code is the oracle."""

import mimetypes
import sys
from pathlib import Path

import pytest

from shortcut_probe.errors import UserError
from shortcut_probe.own_code import load_user_object
from shortcut_probe.pipeline.keys.identities import Identities
from shortcut_probe.pipeline.own_parts import metric_hashes

IMPORTS = "import dataclasses, enum, functools, importlib, json, pathlib, types\nimport numpy as np\n"


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """A function that writes a metric, and returns its key and its result.

    The metric returns the expression `value`, and `code` stands above it. `number` replaces each `$`, and is
    also the content of helper.K and of k.txt, so a second call with another number is an edit of all three.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("mine", "helper"):
            sys.modules.pop(name, None)
        sys.path_importer_cache.pop("", None)

    def measure(code, value, number=1):
        forget()
        source = f"{IMPORTS}{code}\ndef metric(states, concept, shortcut):\n    return {value}\n"
        Path("mine.py").write_text(source.replace("$", str(number)))
        Path("helper.py").write_text(f"K = {number}\n")
        Path("k.txt").write_text(f"{number}\n")
        key = metric_hashes({"metric": "mine:metric"}, 4, Identities(tmp_path, {}))["metric"]
        return key, load_user_object("mine:metric")(None, None, None)

    yield measure
    forget()


# Each case is some code, and an expression whose value hides behind something that the hash cannot follow.
HIDDEN = {
    "pydantic default": ("import pydantic\nclass C(pydantic.BaseModel):\n    k: int = $", "C().k"),
    "default factory": (
        "@dataclasses.dataclass\nclass C:\n    k: int = dataclasses.field(default_factory=lambda: $)",
        "C().k",
    ),
    "slots": ("@dataclasses.dataclass(slots=True)\nclass C:\n    k: int = $", "C().k"),
    "module as an argument": ("import helper\ndef read(settings): return settings.K", "read(helper)"),
    "module in a list": ("import helper\nMODULES = [helper]", "MODULES[0].K"),
    "module imported in a function": ("def get():\n    import helper as h\n    return h", "get().K"),
    "a module's dict": ("import helper", "helper.__dict__['K']"),
    "globals": ("K = $", "globals()['K']"),
    "function attribute": ("def f(): return f.k\nf.k = $", "f()"),
    "singledispatch": (
        "@functools.singledispatch\ndef f(x): return 0\n@f.register\ndef _(x: int): return $",
        "f(1)",
    ),
    "setter": (
        "class C:\n    k = property(lambda self: self.v)\n    @k.setter\n    def k(self, v): self.v = v * $\n"
        "    def __init__(self): self.k = 1",
        "C().k",
    ),
    "metaclass": ("class M(type):\n    k = $\nclass C(metaclass=M): pass", "C.k"),
    "class as a decorator": (
        "class D:\n    def __init__(self, f, k): functools.update_wrapper(self, f).k = k\n"
        "    def __call__(self): return self.k\ndef f(): pass\nf = D(f, $)",
        "f()",
    ),
    "partialmethod": ("f = functools.partialmethod(max, $).__get__(0)", "f()"),
    "a library's closure": ("import shutil\nf = shutil.ignore_patterns('$')", "1 + len(f('', ['2']))"),
    "proxy": ("C = types.MappingProxyType({'k': $})", "C['k']"),
    "proxy of an import": ("from helper import K\nC = types.MappingProxyType({'k': K})", "C['k']"),
    "proxy of a file": ("C = types.MappingProxyType({'k': np.loadtxt('k.txt')})", "float(C['k'])"),
}


@pytest.mark.parametrize("name", HIDDEN)
def test_an_edit_behind_a_value_that_cannot_be_followed_changes_the_key(measure, name):
    code, value = HIDDEN[name]
    first_key, first_result = measure(code, value, 1)
    second_key, second_result = measure(code, value, 2)
    assert (first_result, second_result) == (1, 2)
    assert first_key != second_key
    commented = f"{code}\n# Why.\nif __name__ == '__main__':\n    import a_script"
    assert measure(commented, value, 1)[0] == first_key


# In these cases the hash can follow the whole way to the value.
FOLLOWED = {
    "a module's attribute": ("import helper", "helper.K"),
    "import in a function": ("def f():\n    import helper\n    return helper.K", "f()"),
    "cache": ("@functools.cache\ndef f(): return $", "f()"),
    "a library's decorator": ("@np.errstate(all='ignore')\ndef f(): return $", "f()"),
    "partial": ("def f(k): return k\ng = functools.partial(f, $)", "g()"),
    "class": (
        "class C:\n    '''Doc.'''\n    k: int = $\n    @staticmethod\n    def f(): return C.k\nONE = C()",
        "ONE.f()",
    ),
    "named tuple": ("import typing\nclass C(typing.NamedTuple):\n    k: int = $", "C().k"),
    "cached property": ("class C:\n    @functools.cached_property\n    def k(self): return $", "C().k"),
    "enum": ("class C(enum.Enum):\n    K = $", "C.K.value"),
    "file read on import": ("K = json.loads(pathlib.Path('k.txt').read_text())", "K"),
    "a library's function": ("from sklearn.metrics import max_error", "max_error([0], [$])"),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_code_that_can_be_followed_counts_by_nothing_else_in_its_file(measure, name):
    code, value = FOLLOWED[name]
    key = measure(code, value, 1)[0]
    assert measure(f"{code}\nUNUSED = 7", value, 1)[0] == key
    assert measure(code, value, 2)[0] != key


@pytest.mark.parametrize(
    ("name", "released"),
    [
        ("a module's attribute", "a20d48f49303aa7c"),
        ("import in a function", "5b69e0f4890bc499"),
        ("cache", "a4f2e753269c5193"),
        ("file read on import", "2631528f20bce0a8"),
    ],
)
def test_code_that_can_be_followed_keeps_its_released_key(measure, name, released):
    assert measure(*FOLLOWED[name])[0].startswith(released)


@pytest.mark.parametrize(
    ("value", "file"),
    [
        ("json.loads(pathlib.Path(__file__).with_name('k' + '.txt').read_text())", "k.txt"),
        ("np.loadtxt('k.txt')", "k.txt"),
        ("pl.read_csv('k.txt', has_header=False).item()", "k.txt"),
        ("pl.scan_csv(['k.txt'], has_header=False).collect().item()", "k.txt"),
        ("importlib.import_module('helper').K", "helper.py"),
    ],
)
def test_a_metric_that_reads_a_file_as_it_runs_is_refused(measure, value, file):
    with pytest.raises(UserError, match=f"own_metrics.metric: mine:metric reads .*{file} while it runs"):
        measure("import polars as pl", value)


@pytest.mark.parametrize(
    "body",
    [
        "np.save('own.npy', 1); return np.load('own.npy')",
        "pl.DataFrame({'k': [1]}).write_parquet('own.parquet'); return pl.read_parquet('own.parquet').item()",
        "pathlib.Path('k.txt').open('a').close(); return 1",
        "return bool(pathlib.Path(np.__file__).read_text())",
        "import mimetypes; mimetypes.init(); return 'text/mine' in mimetypes.types_map.values()",
    ],
)
def test_a_metric_may_write_files_and_read_its_own_and_a_librarys(measure, body, monkeypatch):
    Path("mime.types").write_text("text/mine mine")
    monkeypatch.setattr(mimetypes, "knownfiles", ["mime.types"])
    assert measure(f"import polars as pl\ndef f(): {body}", "f()")[1] == 1
