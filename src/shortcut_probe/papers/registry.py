"""The values of the config key `analysis`."""

from shortcut_probe.papers.entanglement.outputs import ENTANGLEMENT
from shortcut_probe.papers.separability.outputs import SEPARABILITY

ANALYSES = {"entanglement": ENTANGLEMENT, "separability": SEPARABILITY}
