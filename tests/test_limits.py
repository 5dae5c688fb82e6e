"""Input past a stated limit is refused with its cause."""

import gzip
import io
import re

import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from shortcut_probe.cli import main
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.errors import UserError
from shortcut_probe.pipeline.plan import Plan


def repeated_text(nested):
    """Return a small Parquet file that unpacks to a megabyte of text, two thousand times over."""
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 2000), ["a " * 500_000])
    column = pa.ListArray.from_arrays([0, 1000, 2000], texts) if nested else texts
    data = io.BytesIO()
    pyarrow.parquet.write_table(pa.table({"text": column}), data, store_schema=False, compression="zstd")
    return data.getvalue()


def far_cell():
    """Return a small workbook with one cell so far from the others that its grid would be huge."""
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["text", "label"])
        sheet.write(1_000_000, 4000, "x")
    return data.getvalue()


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda: repeated_text(False), "more than 1 GB"),
        (lambda: repeated_text(True), "more than 1 GB"),
        (lambda: (",".join(map("c{}".format, range(100_000))) + "\n").encode() * 5, "5,000 columns"),
        (lambda: "".join(f'{{"k{n}": 1}}\n' for n in range(6000)).encode(), "5,000 columns"),
        (lambda: gzip.compress(b"a,1\n" * 10_000_002, 1), "10,000,000 rows"),
        (far_cell, "100,000,000 cells"),
    ],
)
def test_a_file_that_is_too_large_is_refused(tmp_path, capsys, write, cause):
    path = tmp_path / "file"
    path.write_bytes(write())
    assert main(["scan", str(path)]) == 2
    assert cause in capsys.readouterr().err


def aliases(form):
    """Return YAML in which each of nine keys refers nine times to the one before, inside `form`."""
    text = "a0: &a0 {x: 1}\n"
    for level in range(1, 10):
        references = ", ".join([f"*a{level - 1}"] * 9)
        text += f"a{level}: &a{level} {form % references}\n"
    return text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (aliases("[%s]"), "100,000 values"),
        (aliases("{<<: [%s]}"), "100,000 values"),
        ("name: &loop [*loop]", "30 levels"),
        ("name: " + "[" * 5000 + "]" * 5000, "30 levels"),
        (f"seeds: {[*range(1000)]}\nratios: {[n / 400 for n in range(400)]}", "400,000 runs"),
        (
            f"ratios: 1\nseeds: {[*range(80)]}\nmethods: jtt\njtt: {{upweight: {[*range(1, 81)]}}}",
            "6,400 runs",
        ),
        ("name: a\nseeds: [1, 2\nratios: [0]", "line 2 or 3 is not valid YAML"),
    ],
    ids=range(7),
)
def test_a_config_that_is_too_large_or_malformed_is_refused(tmp_path, capsys, text, cause):
    path = tmp_path / "config.yaml"
    path.write_text(text)
    assert main(["plan", "--configfile", str(path)]) == 2
    assert cause in capsys.readouterr().err


def test_a_config_that_snakemake_has_loaded_already():
    value = ["x"]
    for _ in range(10):
        value = [value] * 9
    with pytest.raises(UserError, match="100,000 values"):
        Plan({"name": value})


def rows(*texts):
    return pl.DataFrame(
        {"text": texts, "text_pair": [None] * len(texts)}, schema_overrides={"text_pair": pl.String}
    )


def test_a_regex_that_would_backtrack_for_ever_is_answered_or_refused():
    long = "quite a few words " * 20
    cue = parse_cue(r"regex:(\w+\s?)+!$", False)
    assert cue.detect(rows(f"{long}?", f"{long}, yes!")).tolist() == [False, True]
    assert cue.spans(f"{long}, yes!") == [(len(long) + 2, len(long) + 6)]
    with pytest.raises(UserError, match="too slow"):
        parse_cue(r"regex:^(?=a)(a|aa|a+)+\1[bc]$", False).detect(rows("a" * 200 + "!"))


@pytest.mark.parametrize("pattern", [r"\bé\w*", r"(?i)A+ ?", r"a*", r"\<b\>", r"(?<=a)b", r"(.)\1", r"^a|b$"])
@settings(max_examples=25, derandomize=True)
@given(text=st.text("ab é<>", max_size=12))
def test_a_regex_means_what_it_does_in_python(pattern, text):
    cue = parse_cue(f"regex:{pattern}", False)
    assert cue.detect(rows(text))[0] == bool(re.search(pattern, text))
    assert cue.spans(text) == [match.span() for match in re.finditer(pattern, text) if match[0]]


@pytest.mark.parametrize(
    ("error", "code"),
    [(KeyboardInterrupt, 130), (SystemExit(1), 2), (pl.exceptions.PanicException, 2), (MemoryError, 2)],
)
def test_no_error_looks_like_a_shortcut(monkeypatch, capsys, error, code):
    """Exit code 1 means that a shortcut was found, so no error may end with it."""

    def fail(*_, **__):
        raise error

    monkeypatch.setattr("shortcut_probe.api.scan", fail)
    assert main(["scan", "file"]) == code
    assert "Traceback" not in capsys.readouterr().err
