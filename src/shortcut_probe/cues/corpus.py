# ruff: noqa: I001
# fmt: off
import sys
from shortcut_probe.cues.text.corpus import Corpus  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.corpus import MAX_CHARACTERS  # noqa: F401  # FORWARD

# Tests patch names through the old module, so it must be the new one.
sys.modules.update({__name__: sys.modules["shortcut_probe.cues.text.corpus"]})
