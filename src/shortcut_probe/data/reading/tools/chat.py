"""Fine-tuning files for chat models: the user's last message is the text, and the reply is the label."""

import json
from typing import Any

import polars as pl

from shortcut_probe.data.labels import label_key
from shortcut_probe.data.reading.tools import Export, objects_in

COLUMNS = ("messages", "conversations", "contents")
USER, MODEL = ("user", "human"), ("assistant", "gpt", "model")


def read_export(table: pl.DataFrame) -> Export | None:
    if {"prompt", "completion"} <= set(table.columns) and "label" not in table.columns:
        if not objects_in(table["prompt"][0]):
            return Export(table, ["completion"], [])
        column, turns = ["prompt", "completion"], zip(table["prompt"], table["completion"], strict=True)
        chats = [objects_in(prompt) + objects_in(reply) for prompt, reply in turns]
    elif column := [name for name in COLUMNS if name in table.columns and objects_in(table[name][0])][:1]:
        chats = list(map(objects_in, table[column[0]]))
    else:
        return None
    texts, replies = zip(*map(last_exchange, chats), strict=True)
    has_label = "label" in table.columns  # then the chat is what was judged
    rows = table.drop(column).with_columns(
        text=pl.Series(texts), **{"reply" if has_label else "label": pl.Series(replies)}
    )
    note = "It holds chats. The text is the user's last message" + (
        "." if has_label else ", and the label is the reply."
    )
    return Export(rows, ["label"], [note])


def last_exchange(turns: list[dict[str, Any]]) -> tuple[str, str]:
    text = reply = ""
    for turn in turns:
        role = label_key(str(turn.get("role") or turn.get("from")))
        if role in USER:
            text, reply = _words(turn), ""
        elif role in MODEL:
            reply = _words(turn)
    return text, reply


def _words(turn: dict[str, Any]) -> str:
    content = turn.get("content") or turn.get("value") or turn.get("parts") or ""
    if isinstance(content, list):
        content = "\n".join(
            part.get("text") or "" if isinstance(part, dict) else str(part) for part in content
        )
    return content.strip() if isinstance(content, str) else json.dumps(content)
