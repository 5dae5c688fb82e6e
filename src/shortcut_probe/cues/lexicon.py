# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.text.lexicon import Lexicon  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.lexicon import PRIOR_ROWS  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.lexicon import SURE_Z  # noqa: F401  # FORWARD
