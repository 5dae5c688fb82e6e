"""Tests of gathering the evidence on one cue."""

import polars as pl
import pytest

from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.discovery.candidate import Corpora
from shortcut_probe.errors import UserError


def test_a_mistyped_column_is_matched_with_the_columns_of_the_audited_file():
    train = pl.DataFrame({"text": ["a", "b"], "label": ["x", "y"]})
    train = train.with_columns(text_pair=pl.lit(None, pl.String))
    data = train.with_columns(pl.lit("shop").alias("column:site"))
    corpora = Corpora(Corpus(train), data, ["text"], {})
    with pytest.raises(UserError, match="Did you mean 'site'"):
        corpora.candidate(parse_cue("column:sit=shop", has_pairs=False), is_named=True)
