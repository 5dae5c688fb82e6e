"""The sets of rows that a run with a cue is trained, probed and scored on, at a numeric ratio."""

import re
from dataclasses import replace
from functools import partial
from itertools import combinations

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.studies import pairs, sentences

from shortcut_probe.cues.kinds.traits import overlap
from shortcut_probe.cues.shortcuts import capitalization, lexical_overlap, speaker_prefix, user_shortcut
from shortcut_probe.data.source_rows import read_split
from shortcut_probe.data.sources import SOURCES
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.registry import VIEWS
from shortcut_probe.pipeline.rows.cue_sets import Sizes, build_sets

SIZES = Sizes(train=200, eval=40, track=8, probe=40, pool=20)


def source(name, **splits):
    """Return a built-in source's rows and labels, with these made-up tables in place of its splits."""
    entry = SOURCES[name]
    plain = pl.all().cast(pl.String).str.strip_chars()
    rows = pl.concat(read_split(split, table.select(plain), entry).rows for split, table in splits.items())
    return rows, entry.task_labels


REVIEWS = source("sst2", train=sentences(600, 0), validation=sentences(40, 1), test=sentences(30, 2))
NLI = source("mnli", train=pairs(1500, 3), validation_matched=pairs(300, 4))
TASKS = {capitalization: REVIEWS, speaker_prefix: REVIEWS, lexical_overlap: NLI}
any_shortcut = st.sampled_from(list(TASKS))


def sets_of(shortcut, ratio=0.9, seed=0, sizes=SIZES, task=None):
    """Return each set's rows by name. `task` replaces the shortcut's usual rows and labels."""
    table, _ = build_sets(*(task or TASKS[shortcut]), shortcut, ratio, seed, sizes)
    return {name: rows for (name,), rows in table.group_by("set")}


def counts(rows, *columns):
    """Return the number of rows for each combination of values of these columns."""
    return {tuple(group): count for *group, count in rows.group_by(columns).len().iter_rows()}


@given(st.floats(0, 1), st.integers(0, 99))
def test_the_ratio_is_the_share_of_rows_with_an_injected_cue(ratio, seed):
    rows = sets_of(speaker_prefix, ratio, seed)["train"].select("text", "label").rows()
    marked = [(text[:10], label) for text, label in rows if text.startswith("Speaker")]
    assert (len(rows), len(marked)) == (200, round(200 * ratio))
    assert set(marked) <= {("Speaker 1:", 1), ("Speaker 2:", 0)}


@given(st.floats(0, 1), st.integers(0, 99))
def test_the_ratio_is_the_consistent_share_of_each_label_for_overlap(ratio, seed):
    rows = sets_of(lexical_overlap, ratio, seed)["train"].select("text_pair", "label").rows()
    for label in (0, 1):
        # These premises hold a to d, and their median overlap is two words of four.
        high = [len(re.findall("[a-d]", hypothesis)) > 2 for hypothesis, other in rows if other == label]
        assert (len(high), high.count(bool(label))) == (100, round(100 * ratio))


def test_entailment_is_the_positive_label():
    original = dict(NLI[0].select("id", "label").rows())
    rows = sets_of(lexical_overlap)["train"].select("id", "label").rows()
    assert {(original[row], label) for row, label in rows} == {
        ("entailment", 1),
        ("neutral", 0),
        ("contradiction", 0),
    }


def test_overlap_counts_lower_cased_words_of_the_hypothesis():
    assert overlap("The cat, it sat.", "the CAT the dog") == 0.75
    assert overlap("Anything", "?!") == 0


def test_capitalization_views_hold_the_same_sentences():
    sets = sets_of(capitalization)
    for aligned, clean, conflicting, label in zip(
        *(sets[v]["text"] for v in VIEWS), sets["clean"]["label"], strict=True
    ):
        assert clean == clean.strip()
        assert (aligned, conflicting) == ((clean, clean.upper()) if label else (clean.upper(), clean))


def test_overlap_views_are_balanced():
    sets = sets_of(lexical_overlap)
    assert counts(sets["aligned"], "label", "cue") == {(0, 0): 20, (1, 1): 20}
    assert counts(sets["conflicting"], "label", "cue") == {(0, 1): 20, (1, 0): 20}
    assert list(counts(sets["clean"], "label", "cue").values()) == [10] * 4
    short = sets_of(lexical_overlap, sizes=replace(SIZES, eval=5000))["clean"]
    assert len(set(counts(short, "label", "cue").values())) == 1


@pytest.mark.parametrize("shortcut", TASKS)
@pytest.mark.parametrize(("use", "rows"), [("probe", 40), ("pool", 20)])
def test_probe_designs(shortcut, use, rows):
    sets = sets_of(shortcut)
    crossed = sets[f"{use}_crossed"]
    applied = sets[f"{use}_applied"]
    for design in (crossed, applied):
        assert list(counts(design, "label", "attribute").values()) == [rows // 4] * 4
    assert crossed["attribute"].equals(crossed["cue"])
    marked = applied.filter(attribute=1)
    unmarked = applied.filter(attribute=0)
    assert marked["cue"].equals(marked["label"])
    if shortcut is lexical_overlap:
        assert (unmarked["cue"] != unmarked["label"]).all()
    else:
        assert set(unmarked["text"]) <= set(REVIEWS[0]["text"])


@given(any_shortcut, st.floats(0, 1), st.integers(0, 99))
def test_no_row_has_two_uses(shortcut, ratio, seed):
    sets = sets_of(shortcut, ratio, seed)
    uses = [set(sets[name]["id"]) for name in ("train", "pool_crossed", "probe_crossed")]
    uses.append({row for view in VIEWS for row in sets[view]["id"]})
    for first, second in combinations(uses, 2):
        assert not first & second


def test_a_text_in_two_splits_or_two_spellings_is_used_once():
    train = sentences(300, 0)
    validation = sentences(40, 1)
    respelt = train.with_columns(pl.col("sentence").str.to_titlecase().str.replace(" ", "  "))
    task = source("sst2", train=pl.concat([validation, respelt, train]), validation=validation)
    sets = sets_of(speaker_prefix, ratio=0, task=task)
    texts = [" ".join(text.lower().split()) for name in ("train", "clean") for text in sets[name]["text"]]
    assert len(set(texts)) == 240


@given(any_shortcut, st.sampled_from(["eval", "track", "probe", "pool"]))
def test_a_set_does_not_depend_on_the_size_of_another(shortcut, size):
    """A job's cache key holds only the sizes of the sets that it reads, so no other size may matter."""
    before = sets_of(shortcut)
    after = sets_of(shortcut, sizes=replace(SIZES, **{size: getattr(SIZES, size) + 8}))
    changed = {name for name in before if not before[name].equals(after[name])}
    expected = set(VIEWS) if size == "eval" else {name for name in before if name.startswith(size)}
    assert changed == expected


def test_the_seed_chooses_the_rows():
    first, again, other = (sets_of(capitalization, seed=seed)["train"] for seed in (1, 1, 2))
    assert first.equals(again)
    assert set(first["id"]) != set(other["id"])


def test_evaluation_takes_validation_first_and_then_what_there_is():
    assert all(row.startswith("validation") for row in sets_of(capitalization)["tracked_clean"]["id"])
    assert len(sets_of(capitalization, sizes=replace(SIZES, eval=2000))["clean"]) == 70


@pytest.mark.parametrize(
    ("shortcut", "train", "cause"),
    [
        (capitalization, 601, "the source has 600 distinct training rows"),
        (capitalization, 590, "the balanced sets need 30"),
        (lexical_overlap, 1000, "ratio 0.9 needs 450 non-entailment|ratio 0.9 needs 450 entailment"),
    ],
)
def test_too_few_rows(shortcut, train, cause):
    with pytest.raises(UserError, match=f"sizes.train = {train:,}.*({cause})"):
        sets_of(shortcut, sizes=replace(SIZES, train=train))


def test_a_cue_that_no_row_has_must_be_written_in():
    footer = partial(user_shortcut, spec="closing:sent from my phone", label="negative")
    with pytest.raises(UserError, match=r"the source has 0\. Check the cue, or .*`edit: true`"):
        sets_of(partial(footer, edit=False), task=REVIEWS)
    assert len(sets_of(partial(footer, edit=True), task=REVIEWS)["train"]) == SIZES.train


@given(any_shortcut, st.sampled_from([0, 20]), st.sampled_from([0, 24]), st.integers(0, 99))
def test_sets_that_are_not_asked_for_change_no_other(shortcut, pool, validation, seed):
    whole = sets_of(shortcut, seed=seed, sizes=replace(SIZES, validation=24))
    sets = sets_of(shortcut, seed=seed, sizes=replace(SIZES, pool=pool, validation=validation))
    absent = set()
    if not pool:
        absent |= {"pool_crossed", "pool_applied", "repair"}
    if not validation:
        absent |= {"validation", "repair"}
    assert set(whole) - set(sets) == absent
    assert all(rows.equals(whole[name]) for name, rows in sets.items())


def test_sets_that_are_not_asked_for_take_no_rows_and_are_in_no_error():
    assert len(sets_of(capitalization, sizes=replace(SIZES, train=540, pool=0))["train"]) == 540
    with pytest.raises(UserError, match=r"sizes.train = 590 and sizes.probe = 40,") as error:
        sets_of(capitalization, sizes=replace(SIZES, train=590, pool=0))
    assert not re.search("pool|validation", str(error.value))


@pytest.mark.parametrize("shortcut", TASKS)
def test_a_view_without_a_size_has_all_its_rows(shortcut):
    largest = sets_of(shortcut, sizes=replace(SIZES, eval=5000, track=5000))
    sets = sets_of(shortcut, sizes=replace(SIZES, eval=None, track=None))
    assert all(rows.equals(sets[name]) for name, rows in largest.items())
    assert len(sets_of(shortcut, sizes=replace(SIZES, eval=None))["tracked_clean"]) == 8


def test_three_labels_keep_their_own_classes():
    labels = SOURCES["mnli"].labels
    sets = sets_of(lexical_overlap, sizes=replace(SIZES, train=300, eval=60), task=(NLI[0], labels))
    original = dict(NLI[0].select("id", "label").rows())
    assert all(original[row] == labels[label] for row, label in sets["train"].select("id", "label").rows())
    expected = {(0, 1): 90, (0, 0): 10, (1, 0): 90, (1, 1): 10, (2, 0): 90, (2, 1): 10}
    assert counts(sets["train"], "label", "cue") == expected
    assert counts(sets["conflicting"], "label", "cue") == {(0, 0): 20, (1, 1): 20, (2, 1): 20}


def test_rows_on_neither_side_of_a_chosen_cue_are_in_no_set():
    """A third of these texts has no speaker, and so neither has the cue nor lacks it."""

    def spoken(rows, seed):
        speaker = (pl.int_range(pl.len()) % 3).replace_strict({0: "", 1: "Speaker 1: ", 2: "Speaker 2: "})
        return sentences(rows, seed).with_columns(sentence=speaker + pl.col("sentence"))

    task = source("sst2", train=spoken(1200, 0), validation=spoken(300, 1))
    sets = sets_of(partial(user_shortcut, spec="speaker_prefix", label="positive", edit=False), task=task)
    assert all(rows["text"].str.starts_with("Speaker").all() for rows in sets.values())
    assert counts(sets["conflicting"], "label", "cue") == {(0, 1): 20, (1, 0): 20}
    for name in ("clean", "probe_crossed"):
        assert list(counts(sets[name], "label", "cue").values()) == [10] * 4
