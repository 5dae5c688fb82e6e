# isort: skip_file
from shortcut_probe.data.reading.labelled import for_target  # noqa: F401  # FORWARD
from shortcut_probe.data.reading.labelled import read_labelled  # noqa: F401  # FORWARD
