# isort: skip_file
from shortcut_probe.probes.entanglement import deep_layers  # noqa: F401  # FORWARD
from shortcut_probe.probes.entanglement import layer_metrics  # noqa: F401  # FORWARD
