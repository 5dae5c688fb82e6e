# ruff: noqa: I001
# fmt: off
from shortcut_probe.cues.text.embeddings import SentenceEncoder  # noqa: F401  # FORWARD
from shortcut_probe.cues.text.embeddings import load_encoder  # noqa: F401  # FORWARD
