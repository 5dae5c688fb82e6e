# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.columns import Column  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import Negation  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.user_defined import Function  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.user_defined import Regex  # noqa: F401  # FORWARD
