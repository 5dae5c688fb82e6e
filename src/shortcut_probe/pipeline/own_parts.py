"""A user's own training methods and metrics, which a config names as "module:name".

While a study is planned, this module hashes their code for the cache keys, and makes the checks that need no
model. When a job runs, it loads the code, and makes sure that the job's key still describes it.
"""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from shortcut_probe.errors import UserError, first_line, prefix_errors, shortened
from shortcut_probe.files import Fingerprints
from shortcut_probe.own_code import explain_user_failures, load_user_object
from shortcut_probe.pipeline.keys.identities import Identities, content_hash
from shortcut_probe.pipeline.keys.origins import Origin
from shortcut_probe.pipeline.keys.own_files import FileGuard, named_files

VALID_NEEDS = (None, "cues", "pool")  # the values of `Method.needs` that a user's method may have
TRIAL_FEATURES = 768  # the width of the made-up states on which a metric is tried


def method_origin(name: str, code: str, options: Mapping[str, Any], identities: Identities) -> Origin:
    """Check a user's method with one choice of its settings, and return what stands for it in a key."""
    with prefix_errors(f"own_methods.{name}"):
        described = identities.compute_once(f"{code} {json.dumps(options)}", _describe_method, code, options)
    content = json.loads(described) | {"options": options}
    identity = identities.look_up(content_hash(content), {"name": name, "version": 1} | content)
    return Origin(identity["name"], identity, {"code": code})


def metric_hashes(metrics: Mapping[str, str], rows: int, identities: Identities) -> dict[str, str]:
    """Return the hash of each of a user's metrics, and try each on this many rows of made-up states.

    All are hashed before any is tried, since a call may fill a cache of the user's and so change a hash.
    """
    hashes = {}
    for name, code in metrics.items():
        with prefix_errors(f"own_metrics.{name}"):
            hashes[name] = identities.compute_once(code, _content, code, {})
    for name, code in metrics.items():
        with prefix_errors(f"own_metrics.{name}"):
            identities.compute_once(f"{code} tried", _try_metric, code, rows)
    return hashes


def load_planned_code(code: str, planned_hash: str | None, options: Mapping[str, Any]) -> Any:
    """Return what a job calls in place of the user's method class or metric.

    Raise a `UserError` if the code no longer has the hash that went into the job's key.
    """
    if _content(code, options) != planned_hash:
        raise UserError(
            f"{code} has changed since this study started, so its results would be stored under the old "
            "key. Run snakemake again. If you changed nothing, it uses a global value that differs on each "
            "import, such as a random generator with no seed. Create that value inside your function."
        )
    return _load_with_guard(code, options)


def _load_with_guard(code: str, options: Mapping[str, Any]) -> Any:
    """Load a method class or a metric, wrapped so that reading a file outside its key is an error."""
    loaded = load_user_object(code)
    guard = FileGuard(code, options)
    return partial(guard.create_method if isinstance(loaded, type) else guard.call, loaded)


def call_metric(code: str, metric: Any, *arrays: Any) -> float:
    """Call a user's metric and return its number. It gets copies of the arrays, so it may change them."""
    usage = "It is given the states [rows, features], the concept [rows] and the shortcut [rows]."
    with explain_user_failures(f"{code} failed", usage):
        value = metric(*(array.copy() for array in arrays))
    if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 0:
        raise UserError(f"{code} must return one number, but it returned {shortened(repr(value))}.")
    return float(value)


def _content(code: str, options: Mapping[str, Any]) -> str:
    """Return one hash of the user's code and of the content of each file that its settings name."""
    from shortcut_probe.pipeline.keys.code_hash import code_hash  # imports numpy

    module = code.partition(":")[0]
    with explain_user_failures(f"{code} cannot be hashed"):
        hashed_code = code_hash(load_user_object(code), module)
        hashed_files = [Fingerprints(None).of(file) for file in named_files(options)]
        return content_hash([hashed_code, *hashed_files])


def _describe_method(code: str, options: Mapping[str, Any]) -> str:
    """Check a user's method class. Return JSON with its hash as `code`, and the extra labels it `needs`."""
    from shortcut_probe.training.method import Method  # imports torch

    method = load_user_object(code)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"{code} is not a subclass of shortcut_probe.Method. Derive it from that.")
    try:
        inspect.signature(method).bind(None, **options)
    except TypeError as error:
        raise UserError(
            f"{code} does not take the settings that it is given ({first_line(error)}). Its `__init__` "
            f"gets the run, and then each of these by name: {', '.join(options) or 'none'}."
        ) from None
    if method.needs not in VALID_NEEDS:
        choices = ", ".join(map(repr, VALID_NEEDS))
        raise UserError(f"{code} has `needs = {method.needs!r}`. Choose from: {choices}.")
    has_penalty = method.penalty is not Method.penalty
    # A method with its own `before_step` may ask for states there.
    if has_penalty and method.layers == "none" and method.before_step is Method.before_step:
        raise UserError(
            f'{code} has a `penalty`, but asks for no states. Set `layers = "last"` in the class.'
        )
    return json.dumps({"code": _content(code, options), "needs": method.needs})


def _try_metric(code: str, rows: int) -> str:
    """Call a metric on random states, so that a fault in it shows before any training. Return its result."""
    import numpy as np

    states = np.random.default_rng(0).standard_normal((rows, TRIAL_FEATURES), dtype=np.float32)
    concept = np.arange(rows) % 2
    shortcut = np.arange(rows) // 2 % 2
    metric = _load_with_guard(code, {})
    return str(call_metric(code, metric, states, concept, shortcut))
