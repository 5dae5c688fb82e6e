"""The values of the config key `analysis`."""

from shortcut_probe.analyses.entanglement.outputs import ENTANGLEMENT
from shortcut_probe.analyses.separability.outputs import SEPARABILITY

ANALYSES = {"entanglement": ENTANGLEMENT, "separability": SEPARABILITY}
