"""Tests of the `scan` command, on made-up files whose cues are known, and of its statistics against scipy."""

import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.reviews import reviews
from support.texts import WORDS, noise, planted

from shortcut_probe.cli import main
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.cues.text.corpus import Corpus
from shortcut_probe.cues.text.embeddings import NoWordVectors
from shortcut_probe.discovery.scan.matrix import MIN_ROWS, cue_blocks
from shortcut_probe.discovery.scan.ranking import _benjamini_hochberg, _hypergeometric_tail


@pytest.fixture
def scan(tmp_path, capsys):
    """Return a function that runs the command on a table, without topics, and returns its text or JSON."""

    def run(table, *flags):
        table.write_csv(tmp_path / "rows.csv")
        assert main(["scan", str(tmp_path / "rows.csv"), *flags, "--no-topics"]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in flags else output

    return run


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (str.upper, "letter case: all upper case"),
        (lambda text: f"Speaker 1: {text}", 'opening phrase: "speaker 1 :"'),
        (lambda text: f"{text} (via web)", 'closing phrase: "( via web )"'),
        (lambda text: text.replace(" ", " * ", 2), 'punctuation: "*"'),
        (lambda text: text.replace(" ", " zebra ", 2), 'word: "zebra"'),
        (lambda text: text.replace(" ", (" never ", " isn't ", " no ")[len(text) % 3], 1), "negation"),
    ],
)
@pytest.mark.parametrize("classes", [2, 4])
def test_a_planted_cue_is_found_once_with_its_true_numbers(scan, edit, name, classes):
    plain = noise(3000, classes=classes)
    table = planted(plain, edit, 0.05 * classes)
    has_cue = table["text"] != plain["text"]
    result = scan(table, "--json")
    assert result["rows"] == 3000
    assert result["labels"] == dict(table["label"].value_counts().iter_rows())
    assert [(cue["name"], cue["label"]) for cue in result["cues"]] == [(name, "c0")]
    (cue,) = result["cues"]
    share_without = (table.filter(~has_cue)["label"] == "c0").mean()
    assert cue["coverage"] == pytest.approx(has_cue.mean(), abs=1e-4)
    assert cue["effect"] == pytest.approx(1 - share_without, abs=1e-4)  # every row with the cue is a c0
    for example in cue["examples"]:
        index = example["row"] - 1
        assert has_cue[index]
        assert table["text"][index] == example["text"]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_labels_give_nothing(scan, seed):
    table = planted(noise(2000, seed), str.upper, 0.5)
    assert scan(table.with_columns(pl.col("label").shuffle(seed)), "--json")["cues"] == []


def test_a_capitalised_file_reports_case_once_and_not_the_words_that_it_explains(scan):
    table = planted(noise(6000), lambda text: f"{text} awful {text[:3]}", 0.5)
    assert scan(table, "--json")["cues"][0]["name"] == 'word: "awful"'
    assert [cue["type"] for cue in scan(planted(table, str.upper, 0.99), "--json")["cues"]] == ["case"]


def test_columns_length_overlap_and_one_field_baselines(scan):
    """A quarter of c0 repeats its premise. A quarter of c1 is short, and another is from the forum."""
    first = noise(3000)
    second = noise(3000, 1)
    label = pl.col("label")
    index = pl.int_range(pl.len())
    table = first.select(
        "label",
        premise="text",
        hypothesis=pl.when(label == "c0", index % 4 == 0)
        .then("text")
        .when(label == "c1", index % 4 == 0)
        .then(second["text"].str.head(3))
        .otherwise(second["text"]),
        site=pl.when(label == "c1", index % 4 == 1).then(pl.lit("forum")).otherwise(pl.lit("shop")),
    )
    result = scan(table, "--json")
    assert {(cue["type"], cue["label"]) for cue in result["cues"][:3]} == {
        ("overlap", "c0"),
        ("length", "c1"),
        ("column", "c1"),
    }
    given_away = planted(table, lambda text: f"{text} zebra", 1, field="hypothesis")
    accuracy = scan(given_away, "--json")["one_field_baseline"]["accuracy"]
    assert accuracy["hypothesis"] == 1
    assert accuracy["premise"] < 0.57


def test_the_printout_names_the_columns_warns_and_holds_no_escape_codes(scan):
    """The encoding is not checked here, since that of a file with escape codes is only a guess."""
    text = scan(planted(noise(500), lambda text: f"\x1b[2J{text}", 0.5))
    assert text.startswith("Text: text. Label: label. Encoding: ")
    assert "[2J" in text  # the rows with escape codes are quoted
    assert "honest word" in text
    assert "\x1b" not in text


def test_the_printout_names_the_encoding(scan):
    text = scan(planted(noise(500), lambda text: f"{text} café 好", 0.5))
    assert text.startswith("Text: text. Label: label. Encoding: utf-8.\n")


def test_a_message_names_the_flag(tmp_path, capsys):
    noise(99).rename({"label": "a"}).with_columns(b=pl.int_range(99) % 3).write_csv(tmp_path / "rows.csv")
    assert main(["scan", str(tmp_path / "rows.csv")]) == 2
    assert "Name the --label column, from: text, a, b." in capsys.readouterr().err


def test_a_scan_without_topics_imports_no_model_library(tmp_path):
    reviews(300, 0).write_csv(tmp_path / "rows.csv")
    code = (
        "import sys\n"
        "from shortcut_probe.cli import main\n"
        "assert main(sys.argv[1:]) == 0\n"
        "assert 'torch' not in sys.modules\n"
        "assert 'transformers' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", code, "scan", tmp_path / "rows.csv", "--no-topics"], check=True)


# Short texts of the pieces on which two ways of tokenising are most likely to differ.
pieces = st.sampled_from(["a", "B", "isn't", "!", ",", " ", " ", "é", "\n"])
texts = st.lists(pieces, min_size=1, max_size=6).map("".join)


@given(st.lists(texts, min_size=3, max_size=8))
def test_the_matrix_marks_the_rows_that_each_cue_does_on_its_own(some):
    rows = pl.DataFrame({"text": some * MIN_ROWS, "text_pair": some[::-1] * MIN_ROWS})
    for block in cue_blocks(rows):
        for index in range(0, block.matrix.shape[1], 2):
            marked = block.matrix[:, [index]].toarray().ravel()
            assert marked.tolist() == block.cue(index).detect(rows).tolist()


@given(st.integers(20, 5000), st.floats(0.05, 0.9), st.floats(0.05, 0.9), st.floats(0, 1))
def test_the_tail_is_scipys(rows, cue_share, label_share, position):
    """The hits lie between just above chance and the most that are possible, and mostly near the first."""
    size = int(cue_share * rows)
    label_rows = int(label_share * rows)
    least = size * label_rows // rows + 1
    hits = least + int(position**4 * (min(size, label_rows) - least))
    (ours,) = _hypergeometric_tail(np.array([hits]), np.array([size]), np.array([label_rows]), rows)
    expected = stats.hypergeom.sf(hits - 1, rows, label_rows, size)
    assert ours == pytest.approx(expected, rel=1e-6, abs=1e-280)


@given(st.lists(st.floats(0, 0.02), min_size=1, max_size=30), st.integers(0, 30))
def test_discoveries_are_scipys(p, untested):
    """A p value that is adjusted to exactly the limit is left out, since rounding decides its side."""
    adjusted = stats.false_discovery_control(p + [1] * untested)[: len(p)]
    is_discovery = np.array(p) <= _benjamini_hochberg(np.array(p), len(p) + untested)
    is_clear = np.abs(adjusted - 0.01) > 1e-12
    assert (is_discovery == (adjusted <= 0.01))[is_clear].all()


@pytest.mark.parametrize(
    "spec",
    [
        "upper",
        "lower",
        "capital",
        "opening:Speaker 1:",
        "closing:!!",
        "punctuation:*",
        "word:is",
        "phrase:it ___ so",
        "terms:is,speaker 1",
        "swap:is,so/was",
        "slot:1/2,3 in opening:speaker ___:",
        "speaker_prefix",
    ],
)
@pytest.mark.parametrize(
    "text", ["This isn't it", "SPEAKER 1: speaker 1 : IT IS * SO!!", "so it is", "So it is.", "Speaker 1: hi"]
)
def test_an_edit_puts_a_cue_in_or_takes_it_out(spec, text):
    cue = parse_cue(spec, has_pairs=False)
    rows = pl.DataFrame({"text": [text], "text_pair": pl.Series([None], dtype=str)})
    removed = cue.remove(rows)
    with_placebo, _ = cue.placebo(removed)
    forms = pl.concat([cue.insert(rows), removed, with_placebo])
    assert cue.detect(forms).tolist() == [True, False, False]


@given(st.lists(texts, min_size=3, max_size=8))
def test_every_cue_that_scan_finds_can_be_written_and_read_back(some):
    rows = pl.DataFrame({"text": some, "text_pair": some[::-1], "column:a b": some})
    rows = rows.select(pl.all().repeat_by(MIN_ROWS).explode())
    for block in cue_blocks(rows):
        for cue in map(block.cue, range(block.matrix.shape[1])):
            assert parse_cue(cue.spec(has_pairs=True), has_pairs=True) == cue


def test_duplicates_count_once(scan):
    table = pl.concat([noise(300)] * 5)
    result = scan(table, "--json")
    assert (result["cues"], result["rows"], result["duplicate_rows"]) == ([], 1500, 1200)
    assert "1,200 rows are duplicates" in scan(table)


@pytest.mark.parametrize("first", [0x4E00, 0x3041])
def test_a_script_without_spaces_gets_words(scan, first):
    """Each word of the noise becomes one of 80 characters of Chinese or of hiragana, from `first` on."""
    characters = {word: chr(first + place % 80) for place, word in enumerate(WORDS)}
    unspaced = pl.col("text").str.split(" ").list.eval(pl.element().replace(characters)).list.join("")
    table = noise(2000).with_columns(unspaced)
    # Each character is common alone, so only the two together predict the label.
    word = chr(first) + chr(first + 1)
    table = planted(table, lambda text: text[:2] + word + text[2:], 0.5)
    assert scan(table, "--json")["cues"][0]["name"] == f'word: "{word}"'


def test_offline_the_words_are_written_without_a_score_and_no_label_is_a_formula(scan, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "shortcut_probe.cues.text.meaning.embeddings_for", Mock(side_effect=NoWordVectors(""))
    )
    table = planted(noise(500), lambda text: text.replace(" ", " zebra ", 2), 0.5)
    text = scan(table.with_columns(label="=" + pl.col("label")), "--words", str(tmp_path / "words.csv"))
    assert "no suspicion score" in text
    best = pl.read_csv(tmp_path / "words.csv").row(0, named=True)
    assert (best["word"], best["label"], best["suspicion"]) == ("zebra", "'=c0", None)


@pytest.mark.parametrize("common_labels", [["c0", "c1"], ["c0"]])
def test_a_word_of_a_label_that_the_sample_lacks_has_no_score_and_blames_no_download(
    scan, tmp_path, monkeypatch, common_labels
):
    """Suspicion is fitted on a sample of a long file, which can miss every row of a rare label."""
    monkeypatch.setattr(
        "shortcut_probe.discovery.scan.run.Corpus",
        lambda rows: Corpus(rows.filter(pl.col("label") != "rare")),
    )
    common = noise(3000).filter(pl.col("label").is_in(common_labels))
    rare = noise(8, 1).with_columns(pl.col("text").str.replace(" ", " zebra ", n=2), label=pl.lit("rare"))
    text = scan(pl.concat([common, rare]), "--words", str(tmp_path / "words.csv"))
    assert 'word: "zebra" -> rare  [word]' in text
    assert "could not be downloaded" not in text
    words = pl.read_csv(tmp_path / "words.csv")
    # A sample of one label shows nothing about any word.
    has_score = (words["label"] != "rare") & (len(common_labels) > 1)
    assert words["suspicion"].is_not_null().equals(has_score)
