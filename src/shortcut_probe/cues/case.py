# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.typography import Case  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.typography import CASES  # noqa: F401  # FORWARD
