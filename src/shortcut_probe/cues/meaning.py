# ruff: noqa: I001
# fmt: off
import sys
from shortcut_probe.cues.text.meaning import Explanation  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.meaning import Meaning  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.meaning import embeddings_for  # noqa: F401  # FORWARD

# Tests patch names through the old module, so it must be the new one.
sys.modules.update({__name__: sys.modules["shortcut_probe.cues.text.meaning"]})
