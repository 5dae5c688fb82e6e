# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.traits import Length  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import Longer  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import Overlap  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import Scale  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import overlap  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import overlaps  # noqa: F401  # FORWARD
