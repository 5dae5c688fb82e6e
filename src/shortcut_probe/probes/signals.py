# isort: skip_file
from shortcut_probe.probes.entanglement import head_sensitivity  # noqa: F401  # FORWARD
from shortcut_probe.probes.entanglement import linear_cka  # noqa: F401  # FORWARD
