"""Measure whether a text classifier leans on a shortcut, and what repairs it. docs/python.md has the API."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from shortcut_probe.pipeline import PACKAGED_PROJECT
from shortcut_probe.version import __version__

if TYPE_CHECKING:
    from shortcut_probe.api import audit, compare, repair, scan
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.discovery.scan.result import ScanResult
    from shortcut_probe.pipeline.stored_study import load_study
    from shortcut_probe.probes.entanglement import cdre
    from shortcut_probe.probes.means import mean_cosine
    from shortcut_probe.probes.separability import linear_separability
    from shortcut_probe.repairing.comparison import Comparison
    from shortcut_probe.repairing.result import RepairResult
    from shortcut_probe.training.callback import CdreCallback
    from shortcut_probe.training.method import Method


SNAKEFILE = str(PACKAGED_PROJECT / "workflow" / "rules" / "main.smk")  # for a project's Snakefile to include
__all__ = [
    "SNAKEFILE",
    "AuditResult",
    "CdreCallback",
    "Comparison",
    "Method",
    "RepairResult",
    "ScanResult",
    "__version__",
    "audit",
    "cdre",
    "compare",
    "linear_separability",
    "load_study",
    "mean_cosine",
    "repair",
    "scan",
]
# The module that defines each public name.
_HOMES = {
    "Method": "training.method",
    "load_study": "pipeline.stored_study",
    "audit": "api",
    "scan": "api",
    "repair": "api",
    "compare": "api",
    "RepairResult": "repairing.result",
    "Comparison": "repairing.comparison",
    "AuditResult": "auditing.result",
    "ScanResult": "discovery.scan.result",
    "CdreCallback": "training.callback",
    "cdre": "probes.entanglement",
    "mean_cosine": "probes.means",
    "linear_separability": "probes.separability",
}


def __getattr__(name: str) -> Any:
    """Import a public name on its first use, so that a dry run imports neither numpy nor torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'shortcut_probe' has no attribute '{name}'")
    return resolve_name(f"shortcut_probe.{_HOMES[name]}:{name}")
