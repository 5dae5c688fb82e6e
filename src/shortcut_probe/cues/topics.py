# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.topics import SAMPLE_ROWS  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.topics import Topic  # noqa: F401  # FORWARD
