"""Headers, signatures and quoted lines whose words predict the label."""

from collections.abc import Iterator

import numpy as np

from shortcut_probe.cues.headers import Headers, surroundings_of
from shortcut_probe.cues.lexicon import Lexicon
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.scan.run import Scan

ROWS, LEAST_SHARE, TERMS = 3000, 0.2, 40


def headers(corpora: Corpora, scan: Scan) -> Iterator[tuple[Headers, None]]:
    corpus = corpora.train
    for field in corpus.fields:
        texts, labels = surroundings_of(corpus.rows[field].head(ROWS)), corpus.labels[:ROWS]
        if (texts != "").to_numpy().mean() < LEAST_SHARE:
            continue
        lexicon = Lexicon(texts, labels, len(corpus.label_names))
        is_label = labels == np.sort(lexicon.z, 0)[-TERMS:].sum(0).argmax()  # the one that they tell best
        if all(sides := [lexicon.telling(side, TERMS) for side in (is_label, ~is_label)]):
            yield Headers("/".join(map(",".join, sides)), field=field), None
