# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.phrases import FAMILY  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Terms  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.swaps import Slot  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.swaps import Swap  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.swaps import Synonyms  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.traits import Style  # noqa: F401  # FORWARD
