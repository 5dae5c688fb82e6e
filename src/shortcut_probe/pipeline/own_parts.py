"""A user's own methods and metrics: what stands for them in a key, and the checks that need no model."""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from shortcut_probe.errors import UserError, about, first_line, shortened
from shortcut_probe.fingerprints import Fingerprints
from shortcut_probe.own_code import blaming, own_object
from shortcut_probe.pipeline.keys.identities import Identities, content_hash
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.keys.own_files import FileGuard, named_files

NEEDS = (None, "cues", "pool")
TRIAL_FEATURES = 768


def method_origin(name: str, code: str, options: Mapping[str, Any], identities: Identities) -> Origin:
    with about(f"own_methods.{name}"):
        read = identities.content(f"{code} {json.dumps(options)}", lambda: json.dumps(_method(code, options)))
    content = json.loads(read) | {"options": options}
    identity = identities.of(content_hash(content), {"name": name, "version": 1} | content)
    return Origin(identity["name"], identity, {"code": code})


def metric_hashes(metrics: Mapping[str, str], rows: int, identities: Identities) -> dict[str, str]:
    """Each is then tried on made-up states. All are hashed first, since a call may fill a cache of theirs."""
    hashes = {}
    for name, code in metrics.items():
        with about(f"own_metrics.{name}"):
            hashes[name] = identities.content(code, lambda code=code: _content(code, {}))  # type: ignore[misc]
    for name, code in metrics.items():
        with about(f"own_metrics.{name}"):
            identities.content(f"{code} tried", lambda code=code: _try_metric(code, rows))  # type: ignore[misc]
    return hashes


def unchanged_code(code: str, planned: str | None, options: Mapping[str, Any]) -> Any:
    """Return what to call in place of the user's method class or metric, if it still has its planned key."""
    if _content(code, options) != planned:
        raise UserError(
            f"{code} has changed since this study started, so its results would be stored under the old "
            "key. Run snakemake again. If you changed nothing, it uses a global value that differs on each "
            "import, such as a random generator with no seed: make that inside it."
        )
    return _guarded(code, options)


def _guarded(code: str, options: Mapping[str, Any]) -> Any:
    found = own_object(code)
    guard = FileGuard(code, options)
    return partial(guard.method if isinstance(found, type) else guard.call, found)


def measured(code: str, metric: Any, *arrays: Any) -> float:
    """The metric gets copies, so it may change them."""
    usage = "It is given the states [rows, features], the concept [rows] and the shortcut [rows]."
    with blaming(f"{code} failed", usage):
        value = metric(*(array.copy() for array in arrays))
    if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{code} must return one number, but it returned {shortened(repr(value))}.")
    return float(value)


def _content(code: str, options: Mapping[str, Any]) -> str:
    """A setting that names a file counts by what is in it."""
    from shortcut_probe.pipeline.keys.code_hash import code_hash  # brings numpy in

    with blaming(f"{code} cannot be hashed"):
        hashed = code_hash(own_object(code), code.partition(":")[0])
        return content_hash([hashed, *map(Fingerprints(None).of, named_files(options))])


def _method(code: str, options: Mapping[str, Any]) -> dict[str, Any]:
    from shortcut_probe.training.method import Method  # brings torch in

    kind = own_object(code)
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise UserError(f"{code} is not a subclass of shortcut_probe.Method. Derive it from that.")
    try:
        inspect.signature(kind).bind(None, **options)
    except TypeError as error:
        raise UserError(
            f"{code} does not take the settings that it is given ({first_line(error)}). Its `__init__` "
            f"gets the run, and then each of these by name: {', '.join(options) or 'none'}."
        ) from None
    if kind.needs not in NEEDS:
        raise UserError(f"{code} has `needs = {kind.needs!r}`. Choose from: {', '.join(map(repr, NEEDS))}.")
    if (
        kind.penalty is not Method.penalty
        and kind.layers == "none"
        and kind.before_step is Method.before_step
    ):
        raise UserError(
            f'{code} has a `penalty`, but asks for no states. Set `layers = "last"` in the class.'
        )
    return {"code": _content(code, options), "needs": kind.needs}


def _try_metric(code: str, rows: int) -> str:
    import numpy as np

    states = np.random.default_rng(0).standard_normal((rows, TRIAL_FEATURES), dtype=np.float32)
    return str(measured(code, _guarded(code, {}), states, np.arange(rows) % 2, np.arange(rows) // 2 % 2))
