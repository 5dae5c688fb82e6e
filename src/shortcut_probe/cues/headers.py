# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.headers import Headers  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.headers import Message  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.headers import surroundings_of  # noqa: F401  # FORWARD
