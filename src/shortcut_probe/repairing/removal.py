"""Taking cues out of every text, with a normaliser that is saved in the tokenizer."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from tokenizers import Regex, normalizers
from transformers import PreTrainedTokenizerFast

from shortcut_probe.cues.case import Case
from shortcut_probe.cues.cue import EditableCue
from shortcut_probe.cues.insertion import Insertable
from shortcut_probe.cues.phrases import SpeakerPrefix, Word
from shortcut_probe.cues.pools import Slot
from shortcut_probe.cues.redrawing import as_pooled
from shortcut_probe.cues.tokens import pattern_of

KEPT = ("model_max_length", "model_input_names", "padding_side", "truncation_side")


def without_cues_in(tokenizer: Any, cues: Sequence[EditableCue]) -> Any:
    """A copy that removes them. It is of the generic class, since a model's own would drop the normaliser."""
    backend = deepcopy(tokenizer.backend_tokenizer)
    patterns = [_pattern(as_pooled(cue)) for cue in cues if not isinstance(cue, Case)]
    steps: list[Any] = [normalizers.Replace(Regex(pattern), "") for pattern in patterns]
    steps += [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Strip()] if patterns else []
    steps += [normalizers.Lowercase()] if len(patterns) < len(cues) else []
    backend.normalizer = normalizers.Sequence(steps + ([backend.normalizer] if backend.normalizer else []))
    settings = {name: getattr(tokenizer, name) for name in KEPT}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **tokenizer.special_tokens_map, **settings)


def can_remove(cue: EditableCue) -> bool:
    """The tokenizer's regular expressions are not quite Python's."""
    try:
        return isinstance(cue, Case) or bool(Regex(_pattern(as_pooled(cue))))
    except Exception:
        return False


def _pattern(cue: EditableCue) -> str:
    if isinstance(cue, SpeakerPrefix):
        return r"(?i)Speaker \d:"
    cue = cue.frame if isinstance(cue, Slot) else cue
    assert isinstance(cue, Insertable)
    if not cue.terms:
        return cue.pattern.pattern
    # A set phrase goes wherever it stands. One opening or closing word may mean something elsewhere.
    is_set_phrase = isinstance(cue, Word) and len(cue.value.split()) > 2 and not cue.value.endswith("___")
    return "(?i)" + (pattern_of(cue.value) if is_set_phrase else cue.pattern.pattern)
