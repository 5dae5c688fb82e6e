# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.text.tokens import SLOT  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import TOKEN  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import SENTENCE_ENDS as STOPS  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import tokens_of  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import words_of  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import is_unspaced  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import normal_form as spaced  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import display_form as written  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import contains_phrase as holds  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.tokens import phrase_pattern as pattern_of  # noqa: F401  # FORWARD
