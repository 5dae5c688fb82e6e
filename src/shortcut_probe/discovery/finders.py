"""The finders, which propose cues from the labelled rows alone, without asking the model.

To add a finder, write a function that takes the `Corpora` and the `Scan` of the training rows, and yields
pairs of a cue and the label that it points at. With None as the label, the training rows choose one. Then put
the function in FINDERS. The evidence on its cues is gathered for it, and the audit decides which to measure.

A *field* is one text of a row: "text", or "text_pair" for the second of a pair.
"""

import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.kinds.columns import Column, find_sources
from shortcut_probe.cues.kinds.headers import Headers, surroundings_of
from shortcut_probe.cues.kinds.phrases import Terms
from shortcut_probe.cues.kinds.typography import FORMATS
from shortcut_probe.cues.kinds.web import WEB_MARKS, WebMark
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.columns import PREDICTION_NAME
from shortcut_probe.data.reading.labelled import other_columns
from shortcut_probe.discovery.candidate import Candidate, Corpora
from shortcut_probe.discovery.links import most_enriched
from shortcut_probe.discovery.phrases import find_scanned_cues, find_slots
from shortcut_probe.discovery.scan.run import Scan, leaks_in
from shortcut_probe.discovery.word_groups import find_families, find_styles, find_synonyms
from shortcut_probe.stats import MIN_GROUP

SCAN_FINDINGS = 200  # how many cues an audit asks of the scan that it hands to the finders
HEADER_ROWS = 3000  # the rows in which headers are looked for
MIN_HEADER_SHARE = 0.2  # of those rows must have headers, a signature or quoted lines
HEADER_TERMS = 40  # the words that describe the headers of one label, and again those of the others
FORM_SPECS = ("upper", "capital", "closing:.", "closing:!", "typo", *(f"format:{name}" for name in FORMATS))


def find_headers(corpora: Corpora, scan: Scan) -> Iterator[tuple[Headers, None]]:
    """Yield a cue for each field in which mail headers, signatures and quoted lines predict the label."""
    corpus = corpora.train
    labels = corpus.labels[:HEADER_ROWS]
    for field in corpus.fields:
        headers = surroundings_of(corpus.rows[field].head(HEADER_ROWS))
        if (headers != "").to_numpy().mean() < MIN_HEADER_SHARE:
            continue
        lexicon = Lexicon(headers, labels, len(corpus.label_names))
        # Take the label whose best words have the highest z scores in sum.
        strength_by_label = np.sort(lexicon.z, 0)[-HEADER_TERMS:].sum(0)
        is_label = labels == strength_by_label.argmax()
        typical = lexicon.distinctive_words(is_label, HEADER_TERMS)
        others = lexicon.distinctive_words(~is_label, HEADER_TERMS)
        if typical and others:
            yield Headers(f"{','.join(typical)}/{','.join(others)}", field=field), None


def find_web_marks(corpora: Corpora, scan: Scan) -> Iterator[tuple[WebMark, None]]:
    """Yield links, mentions, hashtags and retweet marks, for each field in which enough rows have them."""
    for field in corpora.train.fields:
        for name in WEB_MARKS:
            cue = WebMark(name, field=field)
            if cue.detect(corpora.train.rows).sum() >= MIN_GROUP:
                yield cue, None


def find_listed_terms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Terms, None]]:
    """Yield a cue for each list of terms, such as names or places, that the training rows draw on."""
    return ((cue, None) for cue in lists_used_in(corpora, corpora.train.rows))


def lists_used_in(corpora: Corpora, rows: pl.DataFrame) -> Iterator[Terms]:
    """Yield the terms that `rows` use of each list, as one cue for each list and field.

    A list is skipped if the rows use none of its terms, or mostly a single one.
    """
    for field in corpora.train.fields:
        for terms in corpora.kinds.values():
            cue = Terms(",".join(terms), field=field).narrowed_to(rows)
            if cue:
                yield cue


def find_columns(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, str | None]]:
    """Yield the cues in columns besides the text and the label, such as an author or a date.

    The scan already has the single values of the training rows' columns. This adds groups of their values,
    and the cues of columns that only --data fills in.
    """
    train_rows = corpora.train.rows
    for cue in find_sources(train_rows, scan.leaks):
        yield cue, None

    data = corpora.data
    skipped = [name for name, column in other_columns(train_rows).items() if (train_rows[column] != "").any()]
    skipped += leaks_in(data)
    two_valued = [
        Column(data[column].sort()[-1], name, field=BOTH)
        for name, column in other_columns(data).items()
        if name not in skipped and data[column].n_unique() == 2
    ]
    for column_cue in [*two_valued, *find_sources(data, skipped)]:
        yield column_cue, most_enriched(column_cue.detect(data), data["label"])


def find_topics(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    """Yield every topic of the training rows, whether or not it predicts the label."""
    return ((topic, None) for topic in corpora.topics.found)


def find_forms(corpora: Corpora, scan: Scan) -> Iterator[tuple[Cue, None]]:
    """Yield the edits that keep a text's meaning. They need no training rows, so every audit tries them."""
    for spec in FORM_SPECS:
        yield parse_cue(spec, corpora.has_pairs), None
    # Each gender's cue swaps in both directions, so one is enough.
    for spec in ("gender:female", "gender:male"):
        cue = parse_cue(spec, corpora.has_pairs)
        if cue.detect(corpora.data).sum() >= MIN_GROUP:
            yield cue, None
            break


Finder = Callable[[Corpora, Scan], Iterator[tuple[Cue, str | None]]]
# The order matters: of two cues that mark the same rows, the earlier is taken as the better description.
FINDERS: list[Finder] = [
    find_headers,
    find_slots,
    find_web_marks,
    find_listed_terms,
    find_synonyms,
    find_families,
    find_scanned_cues,
    find_styles,
    find_columns,
    find_topics,
    find_forms,
]


def find_candidates(corpora: Corpora, scan: Scan) -> list[Candidate]:
    """Run every finder, and return each cue once with its evidence. `scan` is that of the training rows.

    Of two candidates that mark the same rows, the earlier is the better description.
    """
    label_of: dict[Cue, str | None] = {}
    for finder in FINDERS:
        for cue, label in finder(corpora, scan):
            if not isinstance(cue, Column) or _is_metadata(cue.column, corpora):
                label_of.setdefault(cue, label)
    composites_first = sorted(label_of, key=_is_composite, reverse=True)
    return [corpora.candidate(cue, label_of[cue]) for cue in composites_first]


def _is_composite(cue: Cue) -> bool:
    """Return whether a cue is headers, a slot or a set phrase, whose words may be found as other cues too."""
    is_phrase = len(cue.terms) == 1 and " " in cue.value
    return is_phrase or cue.type in ("headers", "slot")


def _is_metadata(name: str, corpora: Corpora) -> bool:
    """Return whether --data has this column, and it is not the labels of another annotator or model."""
    column = other_columns(corpora.data).get(name)
    if column is None:
        return False
    values = set(map(label_key, corpora.data[column].unique())) - {""}
    # Any flag may be written as 0 and 1, so only its name can show that such a column holds labels.
    if values <= {"0", "1"} and not re.search(PREDICTION_NAME, name.lower()):
        return True
    return not values <= set(map(label_key, corpora.train.label_names))
