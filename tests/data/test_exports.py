"""The files that this field's tools write, and the doubts that a file can raise."""

import io
import json
import zipfile

import datasets
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import shortcut_probe
from shortcut_probe.cli import main
from shortcut_probe.data.reading.labelled import read_any_labels, read_labelled
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError

ROWS = [
    (f"the café was {word} on day {n}", label)
    for n in range(30)
    for word, label in (("fine", "pos"), ("cold", "neg"))
]
TEXTS = [text for text, _ in ROWS]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "export"
        content = content.write_csv() if isinstance(content, pl.DataFrame) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save


@pytest.fixture
def read(saved):
    return lambda content, **options: read_labelled(saved(content), ReadOptions(**options))


def pairs_of(file):
    return file.rows.select("text", "label").rows()


def lines(objects):
    return "\n".join(map(json.dumps, objects))


def table(**columns):
    """Return as many rows as ROWS has, repeating each column's values in turn."""
    size = len(ROWS)
    return pl.DataFrame({name: (list(values) * size)[:size] for name, values in columns.items()})


def annotation(label, question="sentiment", **flags):
    result = {"value": {"choices": [label]}, "from_name": question, "to_name": "text", "type": "choices"}
    return {"completed_by": 1, "result": [result], "was_cancelled": False} | flags


def label_studio(rows):
    """Return a full JSON export in which each task also has a skipped annotation and a prediction."""
    tasks = [
        {
            "id": n,
            "annotations": [annotation("x", was_cancelled=True), annotation(label)],
            "data": {"text": text},
        }
        | {"predictions": [annotation("y")], "updated_by": n % 3}
        for n, (text, label) in enumerate(rows)
    ]
    return json.dumps(tasks)


def zipped(**files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"{name}.jsonl", content)
    return data.getvalue()


def doccano(rows):
    return lines({"id": n, "text": t, "label": [x], "Comments": []} for n, (t, x) in enumerate(rows))


def chat(text, label):
    """Return a chat whose last exchange is the text and its label, after an example that must not count."""
    turns = (
        ("system", "Sort it."),
        ("user", "an example"),
        ("assistant", "z"),
        ("user", text),
        ("assistant", label),
    )
    return [{"role": role, "content": content} for role, content in turns]


def as_parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


WRITERS = {
    "label studio": label_studio,
    "label studio, flat": lambda rows: json.dumps(
        [
            {"text": t, "id": n, "verdict": x, "annotator": n % 3, "annotation_id": n}
            for n, (t, x) in enumerate(rows)
        ]
    ),
    "prodigy": lambda rows: lines(
        {"text": t, "label": x if answer == "accept" else "z", "_input_hash": 1, "answer": answer}
        for t, x in rows
        for answer in ("accept", "reject", "ignore")
    ),
    "prodigy, options": lambda rows: lines(
        {"text": t, "options": [{"id": "yes"}, {"id": "no"}], "accept": [x], "answer": "accept"}
        for t, x in rows
    ),
    "doccano": doccano,
    "doccano, zipped": lambda rows: zipped(admin=doccano(rows)),
    "chat": lambda rows: lines({"messages": chat(*row)} for row in rows),
    "chat, Parquet": lambda rows: as_parquet(pl.DataFrame({"messages": [chat(*row) for row in rows]})),
    "sharegpt": lambda rows: json.dumps(
        [{"conversations": [{"from": "human", "value": t}, {"from": "gpt", "value": x}]} for t, x in rows]
    ),
    "completions": lambda rows: lines({"prompt": t, "completion": f" {x}"} for t, x in rows),
    "structs": lambda rows: as_parquet(
        pl.DataFrame([{"doc": {"text": t}, "gold": {"label": x}} for t, x in rows])
    ),
    "one-hot columns": lambda rows: lines(
        {"text": t, "cats": {"yes": int(x == "yes"), "no": int(x == "no")}} for t, x in rows
    ),
}
pieces = st.sampled_from([*"ab ,;|\t\n\"'\\é€=#{[", "NA", "null", "1.0"])
texts = st.lists(pieces, max_size=10).map(lambda parts: f"a {''.join(parts)} z")
tables = st.lists(texts, min_size=4, max_size=10).map(
    lambda items: [(t, ("yes", "no")[n % 2]) for n, t in enumerate(items)]
)
seeded = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15, derandomize=True
)


@pytest.mark.parametrize("name", WRITERS)
@seeded
@given(rows=tables)
def test_any_table_comes_back_from_each_export(read, name, rows):
    assert pairs_of(read(WRITERS[name](rows))) == rows


@seeded
@given(rows=tables, form=st.sampled_from(["__label__{1} {0}", "{0} __label__{1}", "__label__{1}\t{0}"]))
def test_any_lines_come_back_from_fasttext(read, rows, form):
    rows = [(" ".join(text.split()), label) for text, label in rows]
    assert pairs_of(read("\r\n".join(form.format(*row) for row in rows))) == rows


@seeded
@given(rows=tables, encoding=st.sampled_from(["utf-8", "utf-16", "utf-8-sig"]))
def test_any_table_comes_back_from_folders(tmp_path_factory, rows, encoding):
    root = tmp_path_factory.mktemp("folders")
    for split in ("train", "test"):
        for n, (text, label) in enumerate(rows):
            folder = root / split / label
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{n}.txt").write_text(text if split == "train" else "other", encoding)
            (folder / ".DS_Store").write_bytes(b"\0\1")
    assert sorted(pairs_of(read_labelled(root, ReadOptions(part="train")))) == sorted(rows)
    with pytest.raises(UserError, match=r"test, train\. Name one as `part`"):
        read_labelled(root, ReadOptions())


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: rows,
        lambda rows: [{"text": t, "label": x} for t, x in rows],
        lambda rows: dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)),
    ],
)
def test_splits_inside_one_json(read, shape):
    splits = {"val": shape(ROWS[:30]), "train": shape(ROWS[30:])}
    for content in map(json.dumps, (splits, {"version": 1, "data": splits})):
        assert pairs_of(read(content, part="train")) == ROWS[30:]
        with pytest.raises(UserError, match=r"val, (data.)?train. Name one as `part`"):
            read(content)


def test_a_part_is_a_split_column_or_a_file_in_a_zip_and_is_never_ignored_in_silence(read):
    rows = pl.DataFrame(ROWS, ["text", "label"], orient="row")
    assert pairs_of(read(rows.with_columns(split=pl.Series(["a"] * 20 + ["b"] * 40)), part="a")) == ROWS[:20]
    assert pairs_of(read(zipped(ann=doccano(ROWS[:8]), bob=doccano(ROWS)), part="ann")) == ROWS[:8]
    assert "no parts" in read(rows, part="a").notes[0]


def test_a_dotted_path_reaches_into_objects_and_lists(read):
    content = lines(
        {"doc": {"parts": [{"body": t}]}, "votes": [{"label": "z"}, {"label": x}]} for t, x in ROWS
    )
    assert pairs_of(read(content, text=["doc.parts[0].body"], label="votes.1.label")) == ROWS
    with pytest.raises(UserError, match="dotted path"):
        read(content, text=["doc.parts.0.body"], label="votes")


def test_label_studio_takes_the_majority_and_asks_which_question(read):
    votes = [["pos", "neg", "pos"], ["pos", "neg"], [], ["neg"]]
    tasks = [
        {"data": {"text": t}, "annotations": [annotation(vote) for vote in items]}
        for t, items in zip(TEXTS, votes, strict=False)
    ]
    tasks[0]["annotations"] += [annotation("long", "size")]
    with pytest.raises(UserError, match="any of sentiment, size"):
        read(json.dumps(tasks))
    file = read(json.dumps(tasks), label="sentiment")
    assert (pairs_of(file), file.unlabelled) == ([(TEXTS[0], "pos"), (TEXTS[3], "neg")], 2)


def test_prodigys_answer_is_the_class_where_the_label_is_constant(read):
    file = read(
        lines(table(text=TEXTS, label=["SPAM"], answer=["accept", "reject", "Reject", "ignore"]).to_dicts())
    )
    assert (file.labels, file.unlabelled) == ({"not SPAM": 30, "SPAM": 15}, 15)


LABEL_SETS = [["a"], ["b", "a"], ["a", "b"], ["c"], ["b"], ["c", "a"]]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (lines(table(text=TEXTS, label=LABEL_SETS).to_dicts()), {}),
        (as_parquet(table(text=TEXTS, labels=LABEL_SETS)), {}),
        *(
            (table(text=TEXTS, label=map(form, LABEL_SETS)), {})
            for form in (str, "#".join, "|".join, ", ".join)
        ),
        (
            table(
                text=TEXTS,
                label=[json.dumps({"choices": items}) if items[1:] else items[0] for items in LABEL_SETS],
            ),
            {},
        ),
        (
            "\n".join(
                f"{' '.join(f'__label__{x}' for x in items)} {t}"
                for t, items in zip(TEXTS, LABEL_SETS * 10, strict=True)
            ),
            {},
        ),
        (
            table(text=TEXTS, **{name: [int(name in items) for items in LABEL_SETS] for name in "abc"}),
            {"label": "a,b,c"},
        ),
    ],
    ids=range(9),
)
def test_multi_label_files(saved, content, options):
    path = saved(content)
    assert read_any_labels(path, ReadOptions(**options)).labels == {"a": 40, "b": 30, "c": 20}
    assert read_labelled(path, ReadOptions(target="b", **options)).labels == {"b": 30, "not b": 30}
    with pytest.raises(UserError, match="multi-label, with the labels a, b, c"):
        read_labelled(path, ReadOptions(**options))


def test_lists_of_labels_in_memory_keep_their_names():
    rows = table(text=TEXTS, labels=[["abc".index(name) for name in items] for items in LABEL_SETS])
    features = datasets.Features(
        text=datasets.Value("string"), labels=datasets.List(datasets.ClassLabel(names=[*"abc"]))
    )
    for source in (
        datasets.Dataset.from_list(rows.to_dicts(), features),
        table(text=TEXTS, labels=LABEL_SETS).to_pandas(),
    ):
        assert read_any_labels(source, ReadOptions()).labels == {"a": 40, "b": 30, "c": 20}


def test_a_comma_inside_a_class_is_no_list_and_an_empty_list_is_no_label(read):
    assert read(table(text=TEXTS, label=["Hotels, cafés", "Hotels", "Shops"])).labels["Hotels, cafés"] == 20
    file = read(lines(table(text=TEXTS, label=[[], ["pos"], ["neg"]]).to_dicts()))
    assert (file.labels, file.unlabelled) == ({"neg": 20, "pos": 20}, 20)


def test_a_scan_ranks_the_cues_of_each_label():
    texts = [f"item {n}{' !' if 'c' in items else ''}" for n, items in enumerate(LABEL_SETS * 30)]
    result = shortcut_probe.scan(pl.DataFrame({"text": texts, "label": LABEL_SETS * 30}))
    assert (result.multi_label, result.labels) == (True, {"a": 120, "b": 90, "c": 60})
    assert (result.cues[0]["label"], result.cues[0]["rows"], result.cues[0]["effect"]) == ("c", 60, 1)


@pytest.mark.parametrize("name", ["label", "toxicity"])
@pytest.mark.parametrize("form", [str, lambda score: str(score).replace(".", ",")])
def test_a_score_needs_a_threshold(read, name, form):
    content = table(text=TEXTS, **{name: [form(n / 40) for n in range(40)]})
    with pytest.raises(
        UserError, match=r"is a score, with 40 values from 0 to 0.975.*`threshold`, such as 0.5"
    ):
        read(content)
    assert read(content, threshold=0.5).labels == {"0": 40, "1": 20}


@pytest.mark.parametrize(
    "names",
    [
        ("sentiment_gold", "predicted_label"),
        ("Target", "Stance"),
        ("verdict", "model_label"),
        ("label", "true_label"),
    ],
)
def test_two_columns_that_could_be_the_label(read, names):
    with pytest.raises(UserError, match=r"any of .* could be the label"):
        read(table(text=TEXTS, **{names[0]: "ab", names[1]: "aab"}))


def test_na_is_a_class_among_codes_and_any_dropped_value_is_named(read):
    assert read(table(text=TEXTS, label=["NA", "EU", "APAC"])).labels == {"APAC": 20, "EU": 20, "NA": 20}
    file = read(table(text=TEXTS, label=["NA", "POS", "NEG"]))
    assert (file.labels, file.notes) == (
        {"NEG": 20, "POS": 20},
        ["No label: 'NA' in rows 1, 4, 7 and 17 more."],
    )


def test_a_doubtful_first_or_last_row_is_named(read):
    body = pl.DataFrame(ROWS, orient="row").write_csv(include_header=False)
    assert "Took the row (thanks, greeting) for the header" in read("thanks,greeting\n" + body).notes[0]
    file = read(f"text,label\n{body}Total,60\n")
    assert pairs_of(file) == ROWS
    assert "row 61 ('Total', '60')" in file.notes[0]
    assert "Only row 1 ('so-so', 'meh')" in read(f"text,label\nso-so,meh\n{body}").notes[0]


def test_unnamed_and_nearly_empty_columns_are_ignored(read):
    rows = [f"{label},{text},{'and more words,x' if n < 3 else ','}," for n, (text, label) in enumerate(ROWS)]
    assert pairs_of(read("\n".join(["v1,v2,,,", *rows]))) == ROWS
    assert pairs_of(read("".join(f"{t},{x}{',' * 16382}\n" for t, x in [("text", "label"), *ROWS]))) == ROWS


@pytest.mark.parametrize("name", ["^a.*$", "*", "^text$"])
@pytest.mark.parametrize(
    "write", [lambda rows: rows.to_csv(index=False), pd.DataFrame.to_parquet, pd.DataFrame.to_json, None]
)
def test_a_columns_name_is_never_a_pattern(saved, name, write):
    rows = pd.DataFrame({"text": TEXTS, name: [*"xy"] * 30, "label": [label for _, label in ROWS]})
    source = saved(write(rows)) if write else rows
    assert shortcut_probe.scan(source, top=1).leaks == [name]
    assert read_labelled(source, ReadOptions(label=name)).labels == {"x": 30, "y": 30}


def test_a_leak_comes_first_and_repeats_are_reported():
    rows = [*ROWS, ROWS[0], (ROWS[1][0], "pos")]
    frame = pl.DataFrame(
        [(text, label, label[0]) for text, label in rows], ["text", "label", "code"], orient="row"
    )
    result = shortcut_probe.scan(frame)
    assert (result.duplicate_rows, result.conflicting_texts) == (1, 1)
    assert repr(result).startswith("The column code gives the label away")
    assert "conflicting labels, as in rows 2, 62" in repr(result)


def test_each_file_can_have_its_own_columns_and_train_never_gets_another_label():
    data = table(text=TEXTS, topic=["pos", "neg"])
    train = table(body=TEXTS[:10], label=["pos", "neg"])

    def model(texts):
        return ["pos" if "fine" in text else "neg" for text in texts]

    def audit(**options):
        return shortcut_probe.audit(model, pl.concat([data, data]), train=train, label="topic", **options)

    with pytest.raises(UserError, match=r"train table: it has no column 'topic'.*`train_label`"):
        audit()
    result = audit(train_label="label", train_text="body")
    assert result.accuracy.rows == 50
    assert "10 rows of --data are also in --train" in " ".join(result.notes)


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({f"part {n} {'x' * 500}": [["a b", "c"]] for n in range(400)}),
        pl.DataFrame(
            {f"c{n} {'y' * 200}": [f"{(n * row) % 7 % 3}" for row in range(20)] for n in range(300)}
        ),
    ],
    ids=["keys", "columns"],
)
def test_no_message_is_longer_than_a_screen(saved, capsys, content):
    assert main(["scan", saved(content)]) == 2
    assert len(capsys.readouterr().err) < 80 * 20


def flat_export(answers):
    """Return the rows of Label Studio's JSON-MIN export, with these answers to the question `mood`."""
    return [
        {"text": text, "id": n, "annotator": 1, "annotation_id": n, "mood": answer}
        for n, (text, answer) in enumerate(zip(TEXTS, answers, strict=True))
    ]


def labels_in(path, **options):
    return read_any_labels(path, ReadOptions(**options)).rows["label"].to_list()


@pytest.mark.parametrize(
    ("form", "names"),
    [
        (lambda n: {"choices": [["a", "b"][n]]}, ["a", "b"]),
        (lambda n: ["a", {"choices": ["b", "c"]}][n], ["[a]", "[b, c]"]),
        (lambda n: [{"rating": n + 4}], ["4", "5"]),
        (lambda n: [{"taxonomy": [["top", "ab"[n]]]}], ["top > a", "top > b"]),
    ],
)
def test_label_studios_flat_exports_may_hold_structured_answers(saved, form, names):
    rows = flat_export([form(n % 2) for n in range(60)])
    assert labels_in(saved(json.dumps(rows))) == names * 30
    cells = [row | {"mood": row["mood"] if row["mood"] == "a" else json.dumps(row["mood"])} for row in rows]
    assert labels_in(saved(pl.DataFrame(cells))) == names * 30


def test_an_imported_label_does_not_beat_the_annotation_unasked(saved):
    rows = [row | {"label": n % 3} for n, row in enumerate(flat_export(["a", "b"] * 30))]
    with pytest.raises(UserError, match="any of mood, label could be the label"):
        labels_in(saved(json.dumps(rows)))
    assert labels_in(saved(json.dumps(rows)), label="mood") == ["a", "b"] * 30


def test_doccanos_fasttext_export_quotes_some_lines(saved):
    texts = ['fine, he said "so"', "cold", "two\nlines"] * 4
    lines = pl.DataFrame([f"__label__{'ab'[n % 2]} {text}" for n, text in enumerate(texts)])
    rows = read_any_labels(saved(lines.write_csv(include_header=False)), ReadOptions()).rows
    assert (rows["text"].to_list(), rows["label"].to_list()) == (texts, ["a", "b"] * 6)


def test_a_dash_beside_a_plus_is_a_class_and_joined_labels_get_a_note(saved):
    assert (
        labels_in(saved(pl.DataFrame({"text": TEXTS, "label": ["+", "0", "-"] * 20}))) == ["+", "0", "-"] * 20
    )
    path = saved(pl.DataFrame({"text": TEXTS, "label": ["praise|film", "blame|food"] * 30}))
    assert "was read as one class" in " ".join(read_any_labels(path, ReadOptions()).notes)


@pytest.mark.parametrize("wide", [range(3, 60, 10), range(5, 60)])
def test_rows_with_more_columns_than_the_header_are_named(saved, wide):
    lines = ["index\tsentence1\tsentence2\tlabel1\tgold_label"]
    lines += [
        "\t".join([str(n), text, text, *["x"] * (5 if n in wide else 1), label])
        for n, (text, label) in enumerate(ROWS)
    ]
    with pytest.raises(UserError, match=r"(line 5|rows 6, 7).*same columns as the header"):
        labels_in(saved("\n".join(lines)))


def test_a_column_can_be_named_as_its_header_spells_it(saved):
    lines = ["Quality\t#1 String\t#2 String", *(f"{n % 2}\t{text}\t{text}!" for n, text in enumerate(TEXTS))]
    assert (
        labels_in(saved("\n".join(lines)), text=["#1 String", "#2 String"], label="Quality")
        == ["0", "1"] * 30
    )


def test_preferences_are_read_as_pairs(saved):
    rows = [
        {"prompt": "why?", "chosen": text + " and more", "rejected": text, "subset": n % 3}
        for n, text in enumerate(TEXTS)
    ]
    result = shortcut_probe.scan(saved(json.dumps(rows)))
    assert (result.labels, result.text_columns) == ({"a": 30, "b": 30}, ["text_a", "text_b"])
    assert "The longer answer is chosen in 100.0%" in repr(result)
    assert result.cues[0]["effect"] == 1


@pytest.mark.parametrize("as_chats", [False, True])
def test_preferences_say_that_the_prompt_and_the_order_go_untested(read, as_chats):
    def answer(text):
        turns = [{"role": "user", "content": "How was it?"}, {"role": "assistant", "content": text}]
        return turns if as_chats else text

    rows = [
        {"prompt": f"How was day {n}?", "chosen": answer(f"{text}!"), "rejected": answer(text), "site": n % 2}
        for n, text in enumerate(TEXTS)
    ]
    file = read(lines(rows))
    assert {*file.rows["text"], *file.rows["text_pair"]} == {*TEXTS, *(f"{text}!" for text in TEXTS)}
    assert "A prompt in another column or in an earlier turn is not part of either" in file.notes[0]
    assert "in one order only, and without any prompt" in file.doubts[0]
    assert read(lines(rows), target="a").doubts == file.doubts
    assert read(lines(rows), text=["prompt"], label="site").doubts == []


def test_a_pair_beside_a_prompt_is_doubted_as_preferences_are(read):
    rows = [
        {"Prompt": f"How was day {n}?", "text_a": f"{text}!", "text_b": text, "label": "ab"[n % 2]}
        for n, text in enumerate(TEXTS)
    ]
    assert "without any prompt" in read(lines(rows)).doubts[0]
    assert read(lines(rows), text=["Prompt", "text_a"]).doubts == []


def test_texts_of_emoji_are_scanned_and_repaired_and_a_header_is_no_formula(saved, tmp_path):
    faces = [
        "".join(chr(0x1F400 + int(digit)) for digit in f"{n:03}") + "\N{FIRE}" * (n % 2) for n in range(400)
    ]
    path = saved(pl.DataFrame({"=faces": faces, "label": ["a", "b"] * 200}))
    assert shortcut_probe.scan(path).cues[0]["effect"] == 1

    def model(texts):
        return ["ab"["\N{FIRE}" in text] for text in texts]

    result = shortcut_probe.repair(model, path, cues="punctuation:\N{FIRE}")
    assert result.train_file.read_text().startswith(" =faces,label")
