"""Files whose lines do not all split alike, and lists of texts that split as a table's rows do."""

import pytest

from shortcut_probe.data.reading.labelled import read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.unlabelled import read_unlabelled
from shortcut_probe.errors import UserError

TEXTS = [f"parcel {number} came {'late' if number % 3 else 'in good time'}" for number in range(60)]
CLASSES = ["entailment", "neutral", "contradiction"]
QUESTIONS = [(f"Why is {text}?", f"Has {text}?", str(number % 2)) for number, text in enumerate(TEXTS)]


@pytest.fixture
def saved(tmp_path):
    def save(lines):
        path = tmp_path / "file.txt"
        path.write_text("\n".join(lines) + "\n", "utf-8")
        return path

    return save


def texts_in(path, usual=("text",), **options):
    return read_unlabelled(path, ReadOptions(**options), usual).rows["text"].to_list()


def triples(file):
    return file.rows.select("text", "text_pair", "label").rows()


def question_lines(rows):
    lines = ["\t".join([str(number), f"q{number}", *row]) for number, row in enumerate(rows)]
    return ["id\tqid\tquestion1\tquestion2\tis_duplicate", *lines]


@pytest.mark.parametrize("usual", [["text"], ["1"]])
@pytest.mark.parametrize(
    "form",
    ["Hello team, {}", "Hello,{}", "{}; thanks", "News | {}", "Re\t{}", "2020, {}", "你好,{}", "a, b, {}"],
)
def test_lines_that_could_be_a_table_are_asked_about_and_a_first_line_keeps_them_whole(saved, form, usual):
    lines = [form.format(text) for text in [*TEXTS[:5], "wrong label", *TEXTS[5:]]]
    with pytest.raises(UserError, match=r"a table or one text a line\. .* first line that says: text"):
        texts_in(saved(lines), usual)
    assert texts_in(saved(["text", *lines]), usual) == lines


@pytest.mark.parametrize(
    ("top", "form", "options"),
    [
        ([], "web,{text}", {"text": ["2"]}),
        (["sep=,"], "web,{text}", {}),
        (["Export", "channel of contact, text"], "web, {text}", {}),
        (["Export,", ",", "channel,text"], "web,{text}", {}),
        (["Kanal;Kommentar"], "web;{text}", {}),
        (["channel,What the customer wrote"], "web,{text}", {"usual": ["What the customer wrote"]}),
        ([], "T-{number}\t2024-03-01 10:{number:02}\t{text}", {}),
    ],
)
def test_a_table_that_shows_itself_as_one_is_not_asked_about(saved, top, form, options):
    lines = [form.format(number=number, text=text) for number, text in enumerate(TEXTS)]
    assert texts_in(saved([*top, *lines]), **options) == TEXTS


@pytest.mark.parametrize("voted_on", [range(3, 60, 10), range(60)])
def test_further_votes_before_the_gold_label_are_ignored(saved, voted_on):
    rows = [(f'"{text}', f"{text} too", CLASSES[number % 3]) for number, text in enumerate(TEXTS)]
    lines = ["index\tsentence1\tsentence2\tlabel1\tgold_label"]
    for number, (first, second, gold) in enumerate(rows):
        other = CLASSES[(number + 1) % 3]
        votes = [other, other, gold, gold, gold if number % 2 else ""] if number in voted_on else [gold]
        lines.append("\t".join([str(number), first, second, *votes, gold]))
    file = read_labelled(saved(lines), ReadOptions())
    assert triples(file) == rows
    assert f"{len(voted_on)} lines have more fields than the header: {voted_on[0] + 2}, " in file.notes[0]


def test_a_tab_inside_a_text_is_not_taken_for_a_vote(saved):
    lines = [f"{text}\t{text}\t{CLASSES[n % 3]}\t{CLASSES[n % 3]}" for n, text in enumerate(TEXTS)]
    lines[10] = lines[10].replace(" ", "\t", 1)
    with pytest.raises(UserError, match="line 12 has 5 fields"):
        read_labelled(saved(["sentence1\tsentence2\tlabel1\tgold_label", *lines]), ReadOptions())


@pytest.mark.parametrize("stray_quotes", [[], [3], [3, 14, 15, 50]])
def test_the_halves_of_a_cut_row_are_named_and_every_whole_row_is_read(saved, stray_quotes):
    rows = [(f'"So" {a}' if n in stray_quotes else a, b, label) for n, (a, b, label) in enumerate(QUESTIONS)]
    lines = question_lines(rows)
    lines.insert(20, '99\tq99\t"Where is the rest')
    lines.insert(40, '"\tIs this the rest?\t0')
    file = read_labelled(saved(lines), ReadOptions())
    assert triples(file) == rows
    assert file.unlabelled == 2
    assert "2 lines have fewer fields than the rest: 21, 41." in " ".join(file.notes)


def test_a_line_with_a_field_too_many_is_blamed_and_not_a_stray_quote(saved):
    rows = [('"So" why?', "Has it?", "0"), *QUESTIONS, ("Why\tnot?", "Has it?", "1")]
    with pytest.raises(UserError, match="line 63 has 6 fields"):
        read_labelled(saved(question_lines(rows)), ReadOptions())


def test_where_quotes_hold_rows_together_an_open_one_is_blamed(saved):
    rows = [(f'"{first}\nPlease say."', second, label) for first, second, label in QUESTIONS[:3]]
    rows += [('"Why is this open?', "Has it?", "0"), *QUESTIONS[3:]]
    with pytest.raises(UserError, match="a quote that opens on line 8 is not closed"):
        read_labelled(saved(question_lines(rows)), ReadOptions())
