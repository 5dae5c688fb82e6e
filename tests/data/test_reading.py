"""A table comes back the same however it was saved, and a file that cannot be read is refused."""

import csv
import gzip
import io
import json
import os

import datasets
import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError

ROWS = [
    (f"the café was {word}, said guest {n}", label)
    for n in range(8)
    for word, label in (("fine", "good"), ("cold", "bad"))
]
HEADER = ("text", "label")
RULE = ("---", "---")  # the line below a Markdown table's header


@pytest.fixture
def read(tmp_path):
    """Save and read content under a name that tells nothing of its format, and looks like a glob."""

    def labelled(content, **options):
        path = tmp_path / "any name [1].dat"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_labelled(str(path), ReadOptions(**options))

    return labelled


def pairs_of(file):
    return file.rows.select("text", "label").rows()


def delimited(rows, separator=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\r\n", quoting=quoting).writerows(rows)
    return text.getvalue().replace("\r\n", end)


def markdown(rows):
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |\n" for row in rows)


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"strings_to_formulas": False, "strings_to_urls": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return data.getvalue()


def parquet(rows):
    data = io.BytesIO()
    pl.DataFrame(rows, HEADER, orient="row").write_parquet(data)
    return data.getvalue()


def objects(rows):
    return [dict(zip(HEADER, row, strict=True)) for row in rows]


# Tables whose texts are made of the characters and words that trouble parsers.
awkward = st.lists(
    st.sampled_from([*"ab ,;|\t\n\"'\\é€=#{[", "NA", "null", '""', "1.0"]), min_size=1, max_size=12
).map("".join)
tables = st.lists(awkward.map(str.strip).filter(bool), min_size=4, max_size=12).map(
    lambda texts: [(text, ("yes", "no")[index % 2]) for index, text in enumerate(texts)]
)
reusing = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)


@reusing
@given(
    tables,
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    st.sampled_from([[], [["Export of March"], []], [["Reviews", ""], ["", ""]]]),
    st.booleans(),
)
def test_any_table_comes_back_from_any_delimited_form(
    read, rows, separator, end, quoting, encoding, title, packed
):
    data = delimited([*title, HEADER, *rows[:2], [], *rows[2:]], separator, end, quoting).encode(encoding)
    assert pairs_of(read(gzip.compress(data) if packed else data, text=["text"])) == rows


@pytest.mark.parametrize(
    "write",
    [
        parquet,
        lambda rows: workbook(notes=[["About"]], data=[["A title"], [], HEADER, *rows]),
        lambda rows: json.dumps(objects(rows), indent=1),
        lambda rows: "\r\n".join(map(json.dumps, objects(rows))).encode("utf-16"),
        lambda rows: json.dumps({"version": 1, "data": objects(rows)}),
        lambda rows: json.dumps({"columns": HEADER, "data": rows}),
        lambda rows: json.dumps([HEADER, *rows]),
        lambda rows: json.dumps(dict(zip(HEADER, zip(*rows, strict=True), strict=True))),
        lambda rows: json.dumps(
            {name: {n: row[i] for n, row in enumerate(rows)} for i, name in enumerate(HEADER)}
        ),
        lambda rows: json.dumps(dict(enumerate(objects(rows)))),
    ],
)
@settings(reusing, max_examples=20)
@given(rows=tables)
def test_any_table_comes_back_from_the_other_formats(read, write, rows):
    assert pairs_of(read(write(rows), text=["text"])) == rows


@reusing
@given(
    st.lists(
        st.text("ab \"'\\,", min_size=1, max_size=8).map(str.strip).filter(bool), min_size=4, max_size=10
    )
)
def test_stray_quotes_in_a_tsv_never_merge_rows(read, texts):
    rows = [(text, str(index % 2)) for index, text in enumerate(['"an open quote', *texts, 'and its end"'])]
    assert (
        pairs_of(read("".join(f"{text}\t{label}\n" for text, label in [HEADER, *rows]), text=["text"]))
        == rows
    )


@pytest.mark.parametrize(
    "content",
    [
        delimited(ROWS),
        delimited([(label, text) for text, label in ROWS], "\t"),
        delimited([("", "What they wrote", "Verdict"), *((n, *row) for n, row in enumerate(ROWS))], ";"),
        delimited([("Reviews", "March 2024"), HEADER, *ROWS]),
        delimited([HEADER, *ROWS[:9], HEADER, *ROWS[9:]]),
        "```csv\n" + delimited([HEADER, *ROWS]) + "```\n",
        "// exported\n" + "\n".join(map(json.dumps, objects(ROWS))),
        "# Reviews\n\n~~~~ csv\n" + delimited([HEADER, *ROWS]) + "~~~~",
        "```\n" + delimited([HEADER, *ROWS]).rstrip() + "```",
        "## Reviews\n\n" + markdown([HEADER, (":--", "--:"), *ROWS]),
        delimited([HEADER, ("---", "---"), *ROWS], "|"),
        "/* March */ [ // rows\n" + "".join(f"{json.dumps(row)}, /* ok */\n" for row in objects(ROWS)) + "]",
        "".join(f'{json.dumps(row)}\n# a 5" screen\n' for row in objects(ROWS)),
        "sep=;\n" + delimited([HEADER, *ROWS], ";"),
        delimited([("label", "text", "label_text"), *((int(b == "good"), a, b) for a, b in ROWS)]).replace(
            "label,", "id,", 1
        ),
    ],
)
def test_columns_and_headers_are_found(read, content):
    assert pairs_of(read(content)) == ROWS


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("top", [[HEADER], [("Frage", "Urteil")], [("Export, March",), HEADER]])
@pytest.mark.parametrize("text", ["a, b, c, guest", "News | World | item", "x &amp; y &lt; item"])
def test_marks_in_every_text_are_not_the_separator(read, separator, top, text):
    rows = [(f"{text} {n}", label) for n, (_, label) in enumerate(ROWS)]
    assert pairs_of(read(delimited([*top, *rows], separator))) == rows


@pytest.mark.parametrize(("separator", "mark"), [";,", ",;", "|,", ",|"])
def test_two_separators_that_fit_are_named_and_a_first_line_settles_it(read, separator, mark):
    rows = [(f"it was{mark} said guest {n}", label) for n, (_, label) in enumerate(ROWS)]
    with pytest.raises(UserError, match=r"split as evenly at .* sep=[;|] or sep=,"):
        read(delimited(rows, separator))
    assert pairs_of(read(f"sep={separator}\n" + delimited(rows, separator))) == rows


def test_a_few_odd_rows_do_not_change_the_separator(read):
    """Most texts hold a comma, and two rows end with extra empty fields."""
    texts = [f"guest {n} came, and left" if n % 5 < 3 else f"guest {n} came" for n in range(100)]
    rows = [(text, "ab"[n % 2]) for n, text in enumerate(texts)]
    padded = rows.copy()
    padded[20] += ("",)
    padded[40] += ("", "")
    assert pairs_of(read(delimited([("Export",), ("Frage", "Urteil"), *padded], ";"))) == rows


def test_stray_quotes_in_several_columns_do_not_change_the_separator(read):
    rows = []
    for n in range(60):
        texts = [f"guest {n} left, cold", *[f"guest {n} left"] * 8]
        texts = [f'"{text}' if (n + column) % 11 == 0 else text for column, text in enumerate(texts)]
        rows.append([*texts, "ab"[n % 2]])
    file = read("".join("\t".join(row) + "\n" for row in rows), text=["1"])
    assert pairs_of(file) == [(row[0], row[-1]) for row in rows]


@pytest.mark.parametrize("last", ['say "hi", twice', "'tis the dogs'", "two\nlines"])
def test_quoting_that_starts_after_the_sample_is_read(read, last):
    rows = [*((f"guest number {n}", "ab"[n % 2]) for n in range(1000)), (last, "a")]
    assert pairs_of(read(delimited([HEADER, *rows]))) == rows


@pytest.mark.parametrize(
    "text",
    ["a table\n\n| a | b |\n|---|---|\n| 1 | 2 |", "code\n```\nx\n```\nends", "see http://a /* b */ [c,]"],
)
@pytest.mark.parametrize(
    "write",
    [
        lambda rows: delimited([HEADER, *rows]),
        lambda rows: f"```csv\n{delimited([HEADER, *rows])}```",
        lambda rows: f"{json.dumps(objects(rows))[:-1]}, // the end\n]",
    ],
)
def test_markup_inside_a_text_stays_as_it_is(read, write, text):
    rows = [(text, "good"), *ROWS]
    assert pairs_of(read(write(rows))) == rows


@pytest.mark.parametrize("text", ["~~~ so good", "``` is a fence", "# one of a kind"])
def test_a_first_row_that_starts_like_markdown_is_kept(read, text):
    rows = [(text, "good"), *ROWS]
    assert pairs_of(read(delimited(rows, "\t"))) == rows


def test_a_markdown_cell_keeps_its_marks(read):
    rows = [('"so" | *so*, <b>', "good"), *ROWS]
    assert pairs_of(read(markdown([HEADER, RULE, *rows]))) == rows


@pytest.mark.parametrize(
    ("labels", "expected", "unlabelled"),
    [
        (["Yes", "yes ", "YES.", "Yes", "no", "no"], {"no": 2, "Yes": 4}, 0),
        (["1.0", "1", "+1", "0", "0.0", "0,0"], {"0": 3, "1": 3}, 0),
        (["a", "b", "-", "", "N/A", "?"], {"a": 1, "b": 1}, 4),
        (["0", "1", "2", "-1"], {"0": 1, "1": 1, "2": 1}, 1),
        (["0", "1"] * 10 + ["-1"], {"0": 10, "1": 10}, 1),
        (["-1", "1", "1"], {"-1": 1, "1": 2}, 0),
        (["-1", "0", "1"], {"-1": 1, "0": 1, "1": 1}, 0),
        (["none", "racism", "sexism"], {"none": 1, "racism": 1, "sexism": 1}, 0),
    ],
)
def test_labels_as_people_write_them(read, labels, expected, unlabelled):
    file = read(delimited([HEADER, *((f"text number {n}", label) for n, label in enumerate(labels))]))
    assert (file.labels, file.unlabelled) == (expected, unlabelled)


def test_no_row_is_lost_in_silence(read):
    file = read(delimited([HEADER, ("NA", "good"), ("", "bad"), ("no label",), *ROWS]))
    assert (len(file.rows), file.empty, file.unlabelled, file.rows["text"][0]) == (17, 1, 1, "NA")
    assert "Left out 1 row with no label and 1 with no text." in file.account()
    assert read(delimited([HEADER, ("x", "NA"), *ROWS]), no_label=[]).labels["NA"] == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Мы долго ждали этот фильм, и он оказался лучше, чем можно было подумать по первой части", "cp1251"),
        (
            "これはとても良い映画でしたが、最後のところはあまりよくわからなかったので、もう一度見たいと思っています",
            "cp932",
        ),
    ],
)
def test_other_scripts_in_windows_encodings(read, text, encoding):
    rows = [(f"{text} {n}", str(n % 2)) for n in range(30)]
    assert pairs_of(read(delimited([HEADER, *rows]).encode(encoding))) == rows


@pytest.mark.parametrize(
    ("save", "encoding"),
    [
        (lambda text: text.encode(), "ascii"),
        (lambda text: text.encode("utf-8-sig"), "utf-8-sig"),
        (lambda text: text.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
    ],
)
def test_ascii_and_unicode_files_have_one_fingerprint_and_no_warning(read, save, encoding):
    content = delimited([HEADER, *ROWS]).replace("é", "e")
    file = read(save(content))
    assert (file.encoding, file.notes) == (encoding, [])
    assert file.fingerprint == read(content, encoding="utf-8").fingerprint


def test_korean_that_passes_for_euc_kr_is_read_in_its_windows_superset(read):
    """chardet finds EUC-KR here, whose codec cannot read a lone Hangul filler."""
    rows = [("별로예요€", "0"), ("이 영화는 정말 재미있었고\N{HANGUL FILLER}", "1")]
    assert pairs_of(read(delimited([HEADER, *rows]).encode("cp949"))) == rows


def test_ascii_with_a_terminals_escape_code_is_not_a_guess(read):
    rows = [(f"plain text {n}", str(n % 2)) for n in range(200)]
    file = read(delimited([HEADER, *rows, ("in \x1b[0m colour", "0")]))
    assert (file.encoding, file.notes) == ("ascii", [])


def test_the_marks_of_joined_files_and_of_dos_are_not_text(read):
    joined = delimited([HEADER, *ROWS[:8]]).encode("utf-8-sig") + delimited(ROWS[8:]).encode("utf-8-sig")
    assert pairs_of(read(joined + b"\x1a")) == ROWS


def test_a_guessed_encoding_is_named_and_can_be_overruled(read):
    text = "Мы долго"
    encoding = "cp1251"
    too_short = delimited([(text[:7], n % 2) for n in range(30)]).encode(encoding)
    assert "Its encoding was guessed to be" in read(too_short, text=["1"]).notes[0]
    with pytest.raises(UserError, match="not text in utf-8"):
        read(too_short, encoding="utf-8")
    assert read(too_short, encoding=encoding, text=["1"]).rows["text"][0] == text[:7].strip()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "it is empty"),
        ("text,label\n", {}, "a header, but no rows"),
        ("just\nlines\nof words\n", {}, "one column"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1\0\x08\x06\x02", {}, "not text"),
        ("<!DOCTYPE html><p>Sign in", {}, "web page"),
        (gzip.compress(delimited(ROWS).encode())[:-30], {}, "not a whole gzip"),
        (parquet(ROWS)[:-30], {}, "not a whole Parquet"),
        (workbook(a=ROWS, b=ROWS), {}, "sheets a, b"),
        ('{"text": "a", "label": 1}\n{"text": oops}\n', {}, "line 2 is not valid JSON"),
        ('[ // rows\n{"text": oops}]', {}, "even with comments allowed it fails at 'oops"),
        ('[ // rows\n{"text": "C:\\path"}]', {}, "even with comments allowed it fails at .*path"),
        (markdown([HEADER, RULE, *ROWS]) + "| a | b | good |", {}, "line 19 does not fit its Markdown table"),
        (markdown([HEADER, RULE, *ROWS] * 2), {}, "line 20 does not fit its Markdown table"),
        (delimited([HEADER, *ROWS]) + "one, two,good\n", {}, "line 18 has 3 fields"),
        (delimited([HEADER, *ROWS]) + '"open,good\nnext,bad\n', {}, "quote that opens on line 18"),
        (
            delimited([("a", "b", "c"), *((t, x, n % 3) for n, (t, x) in enumerate(ROWS))]),
            {},
            "any of b, c could be the label",
        ),
        (
            delimited([("a", "b", "label"), *((t, t[::-1], x) for t, x in ROWS)]),
            {},
            "any of a, b could be the text",
        ),
        (delimited([HEADER, *ROWS]), {"text": ["txet"]}, "no column 'txet'.*Did you mean 'text'"),
        (delimited([HEADER, *ROWS]), {"text": ["text"], "label": "1"}, "named twice"),
        (delimited([HEADER, *ROWS[::2]]), {}, "only the label 'good'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(read, content, options, message):
    with pytest.raises(UserError, match=rf"any name \[1\].dat: .*{message}"):
        read(content, **options)


@pytest.mark.parametrize(
    ("limit", "content"),
    [("MAX_BYTES", gzip.compress(delimited(ROWS * 9).encode())), ("MAX_ROWS", parquet(ROWS * 20))],
    ids=["bytes", "rows"],
)
def test_size_limits(read, monkeypatch, limit, content):
    monkeypatch.setattr(f"shortcut_probe.data.reading.options.{limit}", 300)
    with pytest.raises(UserError, match="Use a random sample"):
        read(content)


def test_a_pipe_over_the_limit_is_refused_and_not_cut(monkeypatch):
    for module in ("options", "formats.containers"):
        monkeypatch.setattr(f"shortcut_probe.data.reading.{module}.MAX_BYTES", 300)
    source, sink = os.pipe()
    with os.fdopen(sink, "w") as file:
        file.write(delimited(ROWS * 9))
    with os.fdopen(source), pytest.raises(UserError, match="Use a random sample"):
        read_labelled(f"/dev/fd/{source}", ReadOptions())


def test_a_hub_data_set_gives_its_labels_names(monkeypatch):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    rows = datasets.Dataset.from_list(
        [{"text": text, "label": label} for text, label in [*ROWS, ("hidden", -1)]], features
    )
    calls = []

    def load_dataset(repository, config, split, revision):
        calls.append((repository, config, split))
        return rows

    monkeypatch.setattr(datasets, "load_dataset_builder", lambda *_, **__: rows)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    file = read_labelled("acme/reviews", ReadOptions(part="short/test"))
    assert (pairs_of(file), file.unlabelled, calls) == (ROWS, 1, [("acme/reviews", "short", "test")])
    with pytest.raises(UserError, match="No such file"):
        read_labelled("acme/reviews.csv", ReadOptions())
