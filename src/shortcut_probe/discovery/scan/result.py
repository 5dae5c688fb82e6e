"""What a scan found."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from shortcut_probe.cues.embeddings import NoWordVectors
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.data.repeats import Distinct
from shortcut_probe.discovery.scan.groups import scan_groups
from shortcut_probe.discovery.scan.run import (
    Scan,
    find_cues,
    leak_warning,
    one_field_baseline,
    scan_each_label,
)
from shortcut_probe.discovery.scan.word_table import word_table
from shortcut_probe.files import write_json
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.report.results import Result, printable

CAUTION = (
    'A cue is not yet a shortcut: an honest word ("terrible") predicts the label too. Ask of each one '
    "whether it would still point at that label in the texts that your model will meet. A word's suspicion "
    "runs from 0 to 1, and is high where similar words do not predict the label."
)
NO_VECTORS = "There are no suspicion scores or topics, since the word vectors could not be downloaded."


@dataclass(frozen=True, repr=False)
class ScanResult(Result):
    """The attributes are the keys of `scan --json`, which docs/scan.md explains."""

    rows: int
    scanned_rows: int
    unlabelled_rows: int
    empty_rows: int
    text_columns: list[str]
    label_column: str
    labels: dict[str, int]
    notes: list[str]
    cues: list[dict[str, Any]]
    one_field_baseline: dict[str, Any] | None
    duplicate_rows: int
    leaks: list[str]
    conflicting_texts: int
    multi_label: bool
    _scans: list[Scan] = field(compare=False)
    _account: list[str] = field(default_factory=list, compare=False)

    @classmethod
    def of(cls, file: LabelledFile, top: int, has_topics: bool) -> "ScanResult":
        scans = scan_each_label(file, top) if file.lists else [find_cues(file, top)]
        found = [(scan, finding) for scan in scans for finding in scan.findings]
        distinct, notes = Distinct.of(file.rows) if file.lists else scans[0].distinct, []
        if file.lists:
            found.sort(key=lambda pair: -pair[1].z)
            which = (
                "Each label"
                if len(scans) == len(file.labels)
                else f"Each of its {len(scans)} commonest labels"
            )
            notes = [
                f"It is multi-label. {which} was scanned against its absence. For one alone, name it as "
                "`target`."
            ]
        elif has_topics:
            with suppress(NoWordVectors):
                found += [(part, finding) for part in scan_groups(scans[0]) for finding in part.findings]
            found.sort(key=lambda pair: -round(pair[1].z, 6) / len(pair[0].rows) ** 0.5)
            if sizes := {len(scan.rows) for scan, _ in found[:top]} - {len(scans[0].rows)}:
                notes = [
                    f"Topics and pooled columns were counted in a sample of {min(sizes):,} rows or more."
                ]
        has_baseline = len(file.text_columns) > 1 and not file.lists
        return cls(
            rows=len(file.rows),
            scanned_rows=len(scans[0].rows),
            unlabelled_rows=file.unlabelled,
            empty_rows=file.empty,
            text_columns=file.text_columns,
            label_column=file.label_column,
            labels=file.labels,
            notes=[*file.notes, *notes],
            cues=[scan.describe(finding) for scan, finding in found[:top]],
            one_field_baseline=one_field_baseline(scans[0]) if has_baseline else None,
            duplicate_rows=distinct.duplicates,
            leaks=list(dict.fromkeys(name for scan in scans for name in scan.leaks)),
            conflicting_texts=len(distinct.conflicts),
            multi_label=bool(file.lists),
            _scans=scans,
            _account=[*file.account(), *notes, *distinct.notes()],
        )

    def words(self) -> pl.DataFrame:
        """Every word in at least five rows, with the columns word, label, rows, z and suspicion."""
        return pl.concat(map(word_table, self._scans))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write scan.json."""
        with OutputFolder(folder).replacing("scan.json") as staged:
            write_json(staged / "scan.json", self.to_dict())

    def _repr_html_(self) -> str:
        from shortcut_probe.report.templates import template

        extra = {
            "summary": [*self._account, *_summary(self.to_dict())],
            "leaks": self._leaks(),
            "caution": CAUTION,
            "is_whole_page": False,
        }
        return template("discovery/scan/scan.html").render(self.to_dict() | extra)

    def __repr__(self) -> str:
        values = self.to_dict()
        leaks = [self._leaks(), ""] if self.leaks else []
        return "\n".join(map(printable, [*leaks, *self._account, *_summary(values), "", *_cue_lines(values)]))

    def _leaks(self) -> str:
        return leak_warning(self.leaks) + " The cues below were ranked without it." if self.leaks else ""


def _summary(result: dict[str, Any]) -> Iterator[str]:
    counts = [f"{printable(name, 40)} {count:,}" for name, count in result["labels"].items()]
    more = f" and {len(counts) - 20} more" if len(counts) > 20 else ""
    yield f"{result['rows']:,} rows: {', '.join(counts[:20])}{more}."
    if any(cue["kind"] == "word" and cue["suspicion"] is None for cue in result["cues"]):
        yield NO_VECTORS
    if result["scanned_rows"] < result["rows"] - result["duplicate_rows"] and not result["multi_label"]:
        yield f"The file is long, so a random {result['scanned_rows']:,} of its rows were scanned."
    if baseline := result["one_field_baseline"]:
        alone = " and ".join(f"{share:.1%} from {column}" for column, share in baseline["accuracy"].items())
        majority = baseline["majority"]
        yield f"One field alone: a bag of words gets {alone}. The commonest label gets {majority:.1%}."


def _cue_lines(result: dict[str, Any]) -> Iterator[str]:
    for rank, cue in enumerate(result["cues"], 1):
        suspicion = "" if cue["suspicion"] is None else f", suspicion {cue['suspicion']:.2f}"
        name, label = printable(cue["name"], 80), printable(cue["label"], 60)
        yield f"{rank:2}. {name} -> {label}  [{cue['kind']}{suspicion}]"
        yield (
            f"    In {cue['coverage']:.1%} of rows ({cue['rows']:,}). Of those, {cue['share_with']:.0%} "
            f"have this label, against {cue['share_without']:.0%} of the rest: {100 * cue['effect']:+.0f} "
            "points."
        )
        if cue.get("terms"):
            yield f"    Its words: {printable(', '.join(cue['terms']), 96)}."
        for row in cue["examples"]:
            texts = [text for text in (row["text"], row["text_pair"]) if text]
            yield f"      row {row['row']}: {' | '.join(printable(text, 96 // len(texts)) for text in texts)}"
    yield from ("", CAUTION) if result["cues"] else ["No cue predicts the label better than chance would."]
