# fmt: off
from shortcut_probe.cues.kinds.user_defined import OwnEdit  # noqa: F401  # FORWARD
