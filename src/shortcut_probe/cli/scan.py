"""Rank the cues that predict the label in a labelled file. Needs no model."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from shortcut_probe.cli.file_options import add_file_options, file_options, printable, with_flags
from shortcut_probe.errors import UserError

CAUTION = (
    'A cue is not yet a shortcut: an honest word ("terrible") predicts the label too. Ask of each one '
    "whether it would still point at that label in the texts that your model will meet."
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="CSV, TSV, JSON, JSONL, Parquet or xlsx, gzipped or not; or a hub id")
    parser.add_argument("--json", action="store_true", help="print JSON instead")
    parser.add_argument(
        "--top", type=int, default=20, metavar="N", help="how many cues to show (default: 20)"
    )
    add_file_options(parser)


def run(arguments: Namespace) -> int:
    from shortcut_probe.cues.scan import scan, summary
    from shortcut_probe.data.reading.labelled import read_labelled
    from shortcut_probe.data.reading.options import ReadOptions

    if arguments.top < 1:
        raise UserError(f"--top is {arguments.top}. Make it 1 or more.")
    file = read_labelled(arguments.file, ReadOptions(**file_options(arguments)))
    result = summary(scan(file, arguments.top))
    result["notes"] = [with_flags(note) for note in result["notes"]]
    if arguments.json:
        print(json.dumps(result, indent=1))
    else:
        print(*map(printable, [*map(with_flags, file.account()), *_lines(result)]), sep="\n")
    return 0


def _lines(result: dict[str, Any]) -> Iterator[str]:
    counts = [f"{printable(name, 40)} {count:,}" for name, count in result["labels"].items()]
    more = f" and {len(counts) - 20} more" if len(counts) > 20 else ""
    yield f"{result['rows']:,} rows: {', '.join(counts[:20])}{more}."
    if result["scanned_rows"] < result["rows"]:
        yield f"The file is long, so a random {result['scanned_rows']:,} of its rows were scanned."
    if baseline := result["one_field_baseline"]:
        alone = " and ".join(f"{share:.1%} from {column}" for column, share in baseline["accuracy"].items())
        majority = baseline["majority"]
        yield f"One field alone: a bag of words gets {alone}. The commonest label gets {majority:.1%}."
    yield ""
    for rank, cue in enumerate(result["cues"], 1):
        yield f"{rank:2}. {printable(cue['name'], 80)} -> {cue['label']}  [{cue['kind']}]"
        yield (
            f"    In {cue['coverage']:.1%} of rows ({cue['rows']:,}). Of those, {cue['share_with']:.0%} "
            f"have this label, against {cue['share_without']:.0%} of the rest: {100 * cue['effect']:+.0f} "
            "points."
        )
        for row in cue["examples"]:
            texts = [text for text in (row["text"], row["text_pair"]) if text]
            yield f"      row {row['row']}: {' | '.join(printable(text, 96 // len(texts)) for text in texts)}"
    yield from ("", CAUTION) if result["cues"] else ["No cue predicts the label better than chance would."]
