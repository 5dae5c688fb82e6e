"""Measure whether a text classifier leans on a shortcut, and what repairs it. docs/python.md has the API."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shortcut_probe.probes.api import cdre, linear_separability
    from shortcut_probe.training.callback import CdreCallback

__all__ = ["CdreCallback", "cdre", "linear_separability"]


def __getattr__(name: str) -> Any:
    """On first use, so that a dry run imports neither numpy nor torch."""
    if name not in __all__:
        raise AttributeError(f"module 'shortcut_probe' has no attribute '{name}'")
    return resolve_name(
        f"shortcut_probe.{'training.callback' if name == 'CdreCallback' else 'probes.api'}:{name}"
    )
