# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.typography import Format  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.typography import FORMATS  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.typography import Typo  # noqa: F401  # FORWARD
