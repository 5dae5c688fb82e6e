"""Should a model depend on a cue? What the labelled rows say about that, with no model."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import polars as pl

from shortcut_probe.cues.context import misfit, stands_apart, surroundings
from shortcut_probe.cues.cue import Cue, texts_of
from shortcut_probe.cues.lexicon import SURE_Z, Lexicon
from shortcut_probe.cues.meaning import Explanation, Meaning
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.pools import Slot

MAX_ROWS, MAX_CHARACTERS = 30_000, 5_000_000
MIN_PLAIN, MIN_PLACES = 30, 20
ADDED = 1.0  # a misfit below this


@dataclass(frozen=True)
class Evidence:
    rows: int  # that have the cue and the label
    is_added: bool  # it belongs to no sentence
    has_grammar: bool  # the texts' other words do. Generated texts may be mere lists of words.
    is_the_task: bool  # it is in nearly all of the label's rows, and nothing else points at that label
    rest: float  # how well the other words show the label, where 1 is as well as elsewhere
    rest_error: float
    explanation: Explanation | None  # None for a label that the rows lack


@dataclass
class Corpus:
    """Labelled rows, or a sample of them, with what is worked out from them on demand."""

    rows: pl.DataFrame
    label_names: list[str] = field(init=False)

    def __post_init__(self) -> None:
        characters = sum(
            self.rows[name].str.len_chars().cast(pl.Int64).sum() for name in ("text", "text_pair")
        )
        size = min(MAX_ROWS, int(len(self.rows) * MAX_CHARACTERS / max(characters, 1)))
        self.rows = self.rows[np.random.default_rng(0).permutation(len(self.rows))[:size]]
        names, self.labels = np.unique(self.rows["label"], return_inverse=True)
        self.label_names = names.tolist()
        self.lexicon, self.meaning = cache(self._lexicon), cache(self._meaning)
        self.has_grammar = cache(self._has_grammar)

    def _lexicon(self, field: str) -> Lexicon:
        return Lexicon(texts_of(self.rows, field), self.labels, len(self.label_names))

    def _meaning(self, field: str) -> Meaning:
        return Meaning(self.lexicon(field), self.label_names)

    def _has_grammar(self, field: str) -> bool:
        lexicon = self.lexicon(field)
        places = (surroundings(Word(word, field=field), self.rows) for word in lexicon.words[:9])
        return bool(np.median([misfit(found, lexicon.tokens) for found in places]) > ADDED)

    def evidence(self, cue: Cue, label_name: str) -> Evidence:
        if label_name not in self.label_names:
            return Evidence(0, False, True, False, 1, np.inf, None)
        lexicon, meaning = self.lexicon(cue.field), self.meaning(cue.field)
        label, mask = self.label_names.index(label_name), cue.detect(self.rows)
        is_label = self.labels == label
        whole, terms = (cue.frame, [*cue.terms, *cue.others]) if isinstance(cue, Slot) else (cue, cue.terms)
        has_whole = whole.detect(self.rows) if isinstance(cue, Slot) else mask
        places = surroundings(whole, self.rows.filter(has_whole & is_label))
        # Texts without the cue: the label's own if there are enough, else any, else those with it taken out.
        has_own = np.sum(is_label & ~has_whole) >= MIN_PLAIN
        plain = is_label & ~has_whole if has_own else ~has_whole
        others = [lexicon.tokens[row] for row in np.flatnonzero(plain)]
        others = others if len(others) >= MIN_PLAIN else [a[::-1] + b for a, b in places]
        # Other labels' texts end in other words, so against those even a footer can seem to fit.
        is_added = misfit(places, others) < ADDED or (not has_own and stands_apart(whole, places))
        rivals = np.delete(lexicon.z[:, label], lexicon.columns(terms))
        return Evidence(
            int(np.sum(mask & is_label)),
            len(places) >= MIN_PLACES and is_added,
            self.has_grammar(cue.field),
            bool(has_whole[is_label].mean() > 0.95 and rivals.max(initial=0) < SURE_Z),
            *lexicon.rest_of_text(mask, terms, label),
            meaning.explain(cue.terms, label),
        )
