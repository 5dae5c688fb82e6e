# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.kinds.phrases import Bigram  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Closing  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Opening  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Phrase  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Punctuation  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.phrases import Word  # noqa: F401  # FORWARD
from shortcut_probe.cues.kinds.swaps import SpeakerPrefix  # noqa: F401  # FORWARD
