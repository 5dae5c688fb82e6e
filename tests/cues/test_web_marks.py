"""Links, mentions, hashtags and retweet marks, as cues that can be edited."""

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortcut_probe.cues.kinds.web import WEB_MARKS, WebMark


def rows(*texts):
    return pl.DataFrame({"text": texts}).with_columns(text_pair=pl.lit(None, pl.String))


@pytest.mark.parametrize(
    ("name", "text", "without"),
    [
        ("link", "See https://t.co/x1 now", "See now"),
        ("link", "Read it (WWW.example.org/a?b=1).", "Read it ()."),
        ("mention", "@ann thanks, cc @bo_2", "thanks, cc"),
        ("hashtag", "So tired #Monday #2020vision", "So tired"),
        ("retweet", "RT @ann: it works", "it works"),
    ],
)
def test_a_mark_is_found_and_taken_out(name, text, without):
    assert WebMark(name).detect(rows(text, without)).tolist() == [True, False]
    assert WebMark(name).remove(rows(text))["text"].to_list() == [without]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("link", "awww.that is http"),
        ("mention", "write to ann@example.org"),
        ("mention", "RT @ann: it works"),
        ("hashtag", "the #1 film, in C# &#x27; https://example.org/#top"),
        ("retweet", "ART @ann"),
    ],
)
def test_what_only_looks_like_a_mark_is_none(name, text):
    assert not WebMark(name).detect(rows(text)).any()


@pytest.mark.parametrize("name", WEB_MARKS)
@given(text=st.from_regex(r"[a-z]{1,8}( [a-z]{1,8}){0,6}\.?", fullmatch=True))
def test_taking_an_inserted_mark_out_gives_the_text_back(name, text):
    cue = WebMark(name)
    with_mark = cue.insert(rows(text))
    assert [WebMark(other).detect(with_mark).item() for other in WEB_MARKS] == [
        other == name for other in WEB_MARKS
    ]
    assert cue.remove(with_mark).equals(rows(text))


def test_an_edit_writes_a_mark_as_the_users_texts_do():
    cue = WebMark("link").spelled_as_in(rows("Look https://t.co/x"))
    assert cue.insert(rows("Fine"))["text"].item() == "Fine https://t.co/x"
