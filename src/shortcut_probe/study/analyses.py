"""The values of the config key `analysis`."""

from shortcut_probe.study.entanglement.outputs import ENTANGLEMENT
from shortcut_probe.study.separability.outputs import SEPARABILITY

ANALYSES = {"entanglement": ENTANGLEMENT, "separability": SEPARABILITY}
