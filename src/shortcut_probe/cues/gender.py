# fmt: off
from shortcut_probe.cues.kinds.swaps import Gender  # noqa: F401  # FORWARD
