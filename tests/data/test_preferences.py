"""Every layout of preferences gives the same prompts, better answers and worse answers."""

import json

import polars as pl
import pytest
from support.preferences import pairs

from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.preferences import read_preferences
from shortcut_probe.errors import UserError

ROWS = pairs(20).rows()


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def with_winner(first, second, winner, values):
    """Return a layout with these names and values, in which the better answer is first in every other row."""

    def layout(prompt, better, worse):
        is_second = len(better) % 2
        answers = (worse, better) if is_second else (better, worse)
        return {"prompt": prompt, first: answers[0], second: answers[1], winner: values[is_second]}

    return layout


LAYOUTS = {
    "plain": lambda p, c, r: {"prompt": p, "chosen": c, "rejected": r},
    "reward bench": lambda p, c, r: {"prompt": p, "chosen_model": "x", "rejected": r, "chosen": c, "id": 1},
    "lists of answers": lambda p, c, r: {"prompt": p, "chosen": [c], "rejected": [r, "another"]},
    "chat": lambda p, c, r: {"prompt": [user(p)], "chosen": [reply(c)], "rejected": [reply(r)]},
    "whole chats": lambda p, c, r: {"chosen": [user(p), reply(c)], "rejected": [user(p), reply(r)]},
    "both": lambda p, c, r: {"prompt": p, "chosen": [user(p), reply(c)], "rejected": [user(p), reply(r)]},
    "transcript": lambda p, c, r: {"chosen": f"{p}\n\nAssistant: {c}", "rejected": f"{p}\n\nAssistant: {r}"},
    "arena": with_winner("response_a", "response_b", "winner", ["model_a", "model_b"]),
    "numbered": with_winner("output_1", "output_2", "label", [1, 2]),
    "letters": with_winner("Answer A", "Answer B", "Winner", ["A", "B"]),
    "flags": lambda p, c, r: (
        {"prompt": [p], "response_a": [r], "response_b": [c]}
        | {"winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0}
    ),
}


def read(source, labels=None, **options):
    return read_preferences(source, ReadOptions(**options), labels or {})


def triples(file):
    rows = file.rows.select("prompt", "text", "text_pair", "label").rows()
    return [(prompt, a, b) if label == "a" else (prompt, b, a) for prompt, a, b, label in rows]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", ["jsonl", "parquet", "memory"])
def test_a_layout_is_read_with_no_option(layout, form, tmp_path):
    records = [LAYOUTS[layout](*row) for row in ROWS]
    source = tmp_path / "rows"
    if form == "jsonl":
        source.write_text("\n".join(map(json.dumps, records)))
    else:
        pl.DataFrame(records).write_parquet(source)
    file = read(pl.DataFrame(records) if form == "memory" else source)
    assert triples(file) == ROWS
    assert file.labels == {"a": 10, "b": 10}


def test_a_chat_of_several_turns_keeps_them_all_in_its_prompt():
    chat = [{"role": "system", "content": "Be brief."}, user("Hi"), reply("Hello"), user("Why?")]
    rows = pl.DataFrame([{"chosen": [*chat, reply("Because")], "rejected": [*chat, reply("No")]}])
    prompt = "System: Be brief.\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Why?"
    assert triples(read(rows)) == [(prompt, "Because", "No")]


def test_ties_and_rows_that_lack_a_part_are_counted():
    rows = pl.DataFrame(
        {
            "prompt": ["p"] * 6,
            "answer_a": ["x", "x", "x", "same", "x", ""],
            "answer_b": ["y", "y", "y", "same", "y", "y"],
            "winner": ["b", "tie", "tie (bothbad)", "a", "", "a"],
        }
    )
    file = read(rows)
    assert (triples(file), file.ties, file.unlabelled, file.empty) == ([("p", "y", "x")], 3, 1, 1)


def test_winners_of_0_and_1_are_never_guessed():
    rows = pl.DataFrame([with_winner("left one", "right one", "pick", [1, 0])(*row) for row in ROWS])
    with pytest.raises(UserError, match="no columns called chosen and rejected"):
        read(rows)
    columns = {"text": ["prompt", "left one", "right one"], "label": "pick"}
    with pytest.raises(UserError, match=r"--labels 0=\.\.\. 1=\.\.\."):
        read(rows, **columns)
    assert triples(read(rows, {"1": "first", "0": "second"}, **columns)) == ROWS


def test_answers_with_no_prompt_are_refused():
    with pytest.raises(UserError, match="no prompt"):
        read(pairs(20).drop("prompt"))


def test_a_prompt_or_an_answer_that_is_json_stays_as_it_is():
    rows = [('[{"name": "Ann"}]', '["Ann", "Bo"]', '[{"name": "Bo"}]'), ("Why?", "Because", "No")]
    assert triples(read(pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row"))) == rows


def test_chats_that_part_early_keep_all_their_later_turns():
    chosen, rejected = ([user("Hi"), reply(word), user("And?"), reply("Bye")] for word in ("Hello", "What"))
    (row,) = triples(read(pl.DataFrame([{"chosen": chosen, "rejected": rejected}])))
    assert row == (
        "Hi",
        *(f"Assistant: {word}\n\nUser: And?\n\nAssistant: Bye" for word in ("Hello", "What")),
    )
