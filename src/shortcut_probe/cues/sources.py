# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.columns import Since  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.columns import Sources  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.columns import find_sources  # noqa: F401  # FORWARD
