"""Pairs of words that mean nearly the same, and yet predict different labels."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from sklearn.preprocessing import normalize

from shortcut_probe.cues.encoder import load_encoder
from shortcut_probe.cues.lexicon import SURE_Z
from shortcut_probe.cues.pools import Synonyms
from shortcut_probe.cues.tokens import written
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.scan.run import Scan

WORDS, USUAL_WORDS, MOST_PAIRS = 100, 200, 4
NEAR = 0.7  # a cosine. Most opposites are below it, but not all, so such a pair is never judged by it alone.


def synonyms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Synonyms, str]]:
    corpus = corpora.train
    for field in corpus.fields:
        lexicon = corpus.lexicon(field)
        strongest = np.argsort(-lexicon.z.max(1), kind="stable")[:WORDS]
        strongest = strongest[lexicon.z[strongest].max(1) > SURE_Z]
        words, labels = [lexicon.words[n] for n in strongest], lexicon.z[strongest].argmax(1)
        if len({*labels}) < 2:
            continue
        encode = load_encoder(corpora.topics.encoder).vectors
        own, usual = (
            encode(pl.Series([*map(written, part)])) for part in (words, lexicon.words[:USUAL_WORDS])
        )
        vectors = normalize(own - usual.mean(0))  # else all short words seem alike
        are_near = np.triu((vectors @ vectors.T > NEAR) & (labels != labels[:, None]))
        pairs = [(a, b) for a, b in np.argwhere(are_near) if not _share_a_stem(words[a], words[b])]
        for a, b in pairs[:MOST_PAIRS]:
            yield Synonyms(f"{words[a]}/{words[b]}", field=field), corpus.label_names[labels[a]]


def _share_a_stem(first: str, second: str) -> bool:
    """As "charge" and "charged" do, or a character and a word with it. Numbers are no synonyms either."""
    shorter, longer = sorted((first, second), key=len)
    return shorter in longer or first[:4] == second[:4] or any(map(str.isdigit, first + second))
