# ruff: noqa: I001
# fmt: off
import sys
from shortcut_probe.cues.text.embeddings import ENGLISH  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.embeddings import REVISIONS  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.embeddings import NoWordVectors  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.embeddings import encoder_for  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.embeddings import load_embeddings  # noqa: F401  # FORWARD

# Tests patch names through the old module, so it must be the new one.
sys.modules.update({__name__: sys.modules["shortcut_probe.cues.text.embeddings"]})
