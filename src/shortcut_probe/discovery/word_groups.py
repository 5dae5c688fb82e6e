"""The finders of words that predict a label as a group: families, synonyms and styles.

A *family* is several words of similar meaning that lean toward one label, each perhaps too rare for the scan.
*Synonyms* are two words that mean nearly the same and yet predict different labels. A *style* is a set of
function words that tend to occur together.

A word *leans* toward a label if its rows have that label more often than chance would give. A `Lexicon` holds
the words of one text field, the commonest first, with a z score of that lean for each word and label. Here a
label is an index into the corpus's label names, until a finder yields it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.preprocessing import normalize

from shortcut_probe.cues.kinds.phrases import Terms
from shortcut_probe.cues.kinds.swaps import Synonyms
from shortcut_probe.cues.kinds.traits import Style
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.embeddings import load_encoder
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.cues.text.meaning import Meaning
from shortcut_probe.cues.text.tokens import display_form
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.discovery.context import MIN_TEXTS_WITH_CUE, has_grammar, seems_added
from shortcut_probe.discovery.links import strongest_words
from shortcut_probe.discovery.scan.run import Scan

MEMBER_Z = 1.3  # the z score that a member of a family needs
MEMBER_LEAN = 0.1  # the label's share of a member's rows must exceed its share of all rows by this
RELATIVE_Z = 2.5  # the z score that a word of looser similarity needs, to join a family later
FAMILY_SIMILARITY = 0.2  # a cosine between word vectors
MAX_LEANING_WORDS = 400  # of each label are clustered
MIN_FAMILY_SIZE = 3
MAX_FAMILY_SIZE = 40
MAX_FAMILIES = 12  # of each field

SYNONYM_WORDS = 100  # how many of the most predictive words are compared
CENTRING_WORDS = 200  # how many of the commonest words give the mean vector
MAX_SYNONYM_PAIRS = 4  # of each field
# A cosine. Most opposites are below it, but not all, so a pair is never judged by its similarity alone.
SYNONYM_SIMILARITY = 0.7

STYLE_VOCABULARY = 1000  # function words are looked for among this many of the commonest words,
COMMON_WORDS = 60  # and this many of those count as function words whatever they are
MIN_STYLE_WORD_ROWS = 8
STYLE_TERMS = 25  # the most words on each side of a style
STYLE_LABELS = 5  # how many of the commonest labels are tried
STYLE_ITERATIONS = 4
MIN_RELIABILITY = 0.25  # the agreement between the scores that two halves of the words give the rows
MIN_EXPLAINED = 0.05  # the share of the variance of a style's score that the label must account for


class _WordCluster(NamedTuple):
    """Words of similar meaning that lean toward one label."""

    words: list[str]
    label: int
    strength: float  # the label's rows beyond chance, over the square root of all the words' rows


def find_families(corpora: Corpora, scan: Scan) -> Iterator[tuple[Terms, str]]:
    """Yield the strongest families of each field, except for those that are mostly one word."""
    corpus = corpora.train
    for field in corpus.fields:
        clusters = []
        for label in range(len(corpus.label_names)):
            clusters += _cluster_words(corpus.meaning(field), label)
        clusters.sort(key=lambda cluster: -cluster.strength)
        for words, label, _ in clusters[:MAX_FAMILIES]:
            family = Terms(",".join(words), field=field).narrowed_to(corpus.rows)
            if family:
                yield _separate_added_words(family, label, corpus), corpus.label_names[label]


def _cluster_words(meaning: Meaning, label: int) -> list[_WordCluster]:
    """Cluster the words that lean toward a label, greedily, with the strongest free word as each seed."""
    lexicon = meaning.lexicon
    z = lexicon.z[:, label]
    leans = (z > MEMBER_Z) & (lexicon.hits[:, label] >= 2) & (lexicon.lean[:, label] > MEMBER_LEAN)
    leaning = [
        index
        for index in np.argsort(-z, kind="stable")
        if leans[index] and index < len(meaning.vectors) and len(lexicon.words[index]) > 1
    ][:MAX_LEANING_WORDS]
    similarity = meaning.vectors[leaning] @ meaning.vectors[leaning].T
    is_free = np.ones(len(leaning), dtype=bool)
    clusters = []
    for seed in range(len(leaning)):
        is_member = is_free & (similarity[seed] > FAMILY_SIMILARITY)
        if not is_free[seed] or is_member.sum() < MIN_FAMILY_SIZE:
            continue
        for _ in range(2):  # a member must be near the other members on average, not just near the seed
            other_members = (is_member.sum() - is_member).clip(1)
            mean_similarity = (similarity[:, is_member].sum(1) - is_member) / other_members
            is_member = is_free & (mean_similarity > FAMILY_SIMILARITY)
        if is_member.sum() >= MIN_FAMILY_SIZE:
            is_free &= ~is_member
            members = np.array(leaning)[is_member][:MAX_FAMILY_SIZE]
            strength = lexicon.excess[members, label].sum() / np.sqrt(lexicon.rows[members].sum())
            clusters.append(_WordCluster([lexicon.words[index] for index in members], label, strength))
    return clusters


def _separate_added_words(family: Terms, label: int, corpus: Corpus) -> Terms:
    """Keep a family from mixing words that were added to the texts with words that belong to them.

    If only its commonest word makes it seem added, that word is dropped. If it was added as a whole, it takes
    in the looser relatives that were added too, and the close ones that are too rare to tell.
    """
    if not seems_added(corpus, family, label):
        return family
    without_commonest = replace(family, value=",".join(family.terms[1:]))
    if not seems_added(corpus, without_commonest, label):
        return without_commonest
    if not has_grammar(corpus, family.field):  # then every word seems added
        return family

    meaning = corpus.meaning(family.field)
    lexicon = meaning.lexicon
    centre = meaning.vectors_of(family.terms).mean(0)
    similarity = meaning.vectors @ centre / np.linalg.norm(centre)
    similarity[lexicon.z[: len(similarity), label] <= RELATIVE_Z] = 0
    relatives = []
    for index in np.argsort(-similarity, kind="stable")[:MAX_FAMILY_SIZE]:
        word = lexicon.words[index]
        if similarity[index] <= FAMILY_SIMILARITY / 2 or word in family.terms:
            continue
        is_close_and_rare = similarity[index] > FAMILY_SIMILARITY and lexicon.rows[index] < MIN_TEXTS_WITH_CUE
        if is_close_and_rare or seems_added(corpus, replace(family, value=word), label):
            relatives.append(word)
    return replace(family, value=",".join(family.terms + relatives))


def find_synonyms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Synonyms, str]]:
    """Yield pairs of words that mean nearly the same and predict different labels, with the first's label."""
    corpus = corpora.train
    for field in corpus.fields:
        lexicon = corpus.lexicon(field)
        strongest = strongest_words(lexicon, SYNONYM_WORDS)
        words = [lexicon.words[index] for index in strongest]
        labels = lexicon.z[strongest].argmax(1)
        if len(set(labels)) < 2:
            continue
        vectors = _encode_words(words, corpora)
        # Without the centring, all short words would seem alike.
        vectors = normalize(vectors - _encode_words(lexicon.words[:CENTRING_WORDS], corpora).mean(0))
        is_pair = (vectors @ vectors.T > SYNONYM_SIMILARITY) & (labels != labels[:, None])
        pairs = [
            (Synonyms(f"{words[first]}/{words[second]}", field=field), corpus.label_names[labels[first]])
            for first, second in np.argwhere(np.triu(is_pair))
            if _are_different_words(words[first], words[second])
        ]
        yield from pairs[:MAX_SYNONYM_PAIRS]


def _encode_words(words: Sequence[str], corpora: Corpora) -> np.ndarray:
    """Return the sentence encoder's vectors [words, features], with each word read as a text of its own."""
    texts = pl.Series([display_form(word) for word in words])
    return load_encoder(corpora.topics.encoder).vectors(texts)


def _are_different_words(first: str, second: str) -> bool:
    """Return False for numbers, and for words with one stem, such as "charge" and "charged"."""
    share_a_stem = first in second or second in first or first[:4] == second[:4]
    return not share_a_stem and not any(map(str.isdigit, first + second))


def find_styles(corpora: Corpora, scan: Scan) -> Iterator[tuple[Style, None]]:
    """Yield for each field a style that predicts the label, if there is one.

    The cue lists the function words that are typical of the style, and those that are typical of other texts.
    """
    for field in corpora.train.fields:
        lexicon = corpora.train.lexicon(field)
        indices = _function_words(lexicon)
        if len(indices) < 2 * STYLE_TERMS:
            continue
        weights = _style_weights(lexicon, indices)
        if weights is None:
            continue
        is_weighty = np.abs(weights) > np.abs(weights).max() / 5
        words = [lexicon.words[index] for index in indices]
        order = np.argsort(-weights)
        typical = [words[index] for index in order[:STYLE_TERMS] if is_weighty[index]]
        others = [words[index] for index in order[::-1][:STYLE_TERMS] if is_weighty[index]]
        if typical and others:
            yield Style(f"{','.join(typical)}/{','.join(others)}", field=field), None


def _function_words(lexicon: Lexicon) -> list[int]:
    """Return the indices of stop words, short words, contractions and the very commonest words."""
    return [
        index
        for index, word in enumerate(lexicon.words[:STYLE_VOCABULARY])
        if lexicon.rows[index] >= MIN_STYLE_WORD_ROWS and word.isascii()
        if word in ENGLISH_STOP_WORDS or len(word) <= 3 or "'" in word or index < COMMON_WORDS
    ]


def _style_weights(lexicon: Lexicon, indices: list[int]) -> np.ndarray | None:
    """Return a weight for each of these words, high for those typical of a style. None means no style.

    The words of a style go together even among the rows of one label, which words that merely predict the
    label do not. So the weights start as each word's link to a label, and are refined by power iteration on
    how the words vary within labels. The words are split in two halves, and each half is weighted by its
    agreement with the other, so that no word can vouch for itself. Of the reliable styles, the one that
    depends most on the label is returned.
    """
    has_word = lexicon.matrix[:, indices].toarray()  # [rows, words]
    has_label = np.eye(len(lexicon.shares))[lexicon.labels]  # [rows, labels]
    words_in_row = has_word.sum(1, keepdims=True)
    # How far each row's use of each word is from what its length predicts: overall, and given its label.
    scale = np.sqrt((words_in_row + 2) * has_word.sum(0))
    overall = (has_word - words_in_row * has_word.sum(0) / words_in_row.sum()) / scale
    rates_by_label = has_label.T @ has_word / (has_label.T @ words_in_row).clip(1)
    within_label = (has_word - words_in_row * (has_label @ rates_by_label)) / scale

    is_even = np.arange(len(indices)) % 2 == 0
    best_weights = None
    best_explained = MIN_EXPLAINED
    for label in np.argsort(-lexicon.shares)[:STYLE_LABELS]:
        weights = overall.T @ has_label[:, label]
        for _ in range(STYLE_ITERATIONS):
            by_even = within_label[:, is_even] @ weights[is_even]
            by_odd = within_label[:, ~is_even] @ weights[~is_even]
            weights = np.where(is_even, within_label.T @ by_odd, within_label.T @ by_even)
            weights /= np.linalg.norm(weights) + 1e-12
        reliability = by_even @ by_odd / (np.linalg.norm(by_even) * np.linalg.norm(by_odd) + 1e-12)
        scores = overall @ weights
        mean_by_label = has_label.T @ scores / has_label.sum(0).clip(1)
        explained = (has_label @ mean_by_label).var() / (scores.var() + 1e-12)
        if reliability > MIN_RELIABILITY and explained > best_explained:
            best_explained = explained
            best_weights = weights * np.sign(np.mean(scores**3))  # by the skew, the style is the rarer side
    return best_weights
