"""Finding a study's runs by their place in its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from shortcut_probe.errors import UserError, listed, suggest

ALIASES = {"cue": "shortcut"}


def matching(places: Sequence[Mapping[str, Any]], which: Mapping[str, Any]) -> list[int]:
    """The numbers of those that have every value of `which`. A wildcard gives a number as text."""
    found = list(range(len(places)))
    for given, value in which.items():
        if not any((key := ALIASES.get(given, given)) in place for place in places):
            keys = {key for place in places for key in place} - {"jobs"}
            raise UserError(f"runs have no '{given}'. {suggest(given, {*keys, *ALIASES})}")
        values = [places[index].get(key) for index in found]
        if not (found := [index for index, own in zip(found, values, strict=True) if _is_same(own, value)]):
            raise UserError(
                f"no run has {_text(which)}. For {given}, choose from: {listed(dict.fromkeys(values))}."
            )
    return found


def _is_same(own: Any, value: Any) -> bool:
    if isinstance(own, int | float) and not isinstance(own, bool):
        try:
            return own == float(value)
        except (TypeError, ValueError):
            return False
    return str(own) == str(value)


def _text(which: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in which.items())
