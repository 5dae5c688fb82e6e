"""The result of the `scan` command: its JSON, its printout, its notebook view and its table of words.

A word's *suspicion* runs from 0 to 1, and is high if words of similar meaning do not predict the label.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortcut_probe.cues.cue import BOTH, texts_of
from shortcut_probe.cues.text.embeddings import NoWordVectors
from shortcut_probe.cues.text.lexicon import Lexicon
from shortcut_probe.cues.text.tokens import display_form
from shortcut_probe.data.reading.labelled import LabelledFile
from shortcut_probe.data.repeats import DistinctRows
from shortcut_probe.discovery.scan.groups import scan_groups
from shortcut_probe.discovery.scan.matrix import MIN_ROWS
from shortcut_probe.discovery.scan.ranking import Finding
from shortcut_probe.discovery.scan.run import (
    Scan,
    find_cues,
    leak_warning,
    one_field_baseline,
    scan_each_label,
)
from shortcut_probe.errors import UserError
from shortcut_probe.files import write_json
from shortcut_probe.outputs.folder import OutputFolder
from shortcut_probe.report.results import Result, printable
from shortcut_probe.report.spreadsheets import APOSTROPHE, write_csv

CAUTION = (
    'A cue is not yet a shortcut: an honest word ("terrible") predicts the label too. Ask of each cue '
    "whether it would still point at that label in the texts that your model will meet. A word's suspicion "
    "runs from 0 to 1, and is high if words of similar meaning do not predict the label."
)
NO_CUES = "No cue predicts the label better than chance would."
NO_VECTORS = "There are no suspicion scores or topics, since the word vectors could not be downloaded."
LABELS_SHOWN = 20
LINE_WIDTH = 96  # characters of a user's text in one line of the printout


@dataclass(frozen=True, repr=False)
class ScanResult(Result):
    """The cues that predict the label in a file. The public attributes are the keys of `scan --json`."""

    rows: int  # the rows with a text and a label, including duplicates
    scanned_rows: int  # fewer than `rows` if there are duplicates, or if a long file was sampled
    unlabelled_rows: int  # left out because they have no label
    empty_rows: int  # left out because they have no text
    text_columns: list[str]  # there are two for pairs of texts
    label_column: str
    labels: dict[str, int]  # the number of rows with each label
    notes: list[str]  # sentences on how the file was read and scanned
    cues: list[dict[str, Any]]  # the best first; docs/scan.md explains the keys
    one_field_baseline: dict[str, Any] | None  # for pairs, the accuracy of a bag of words on each text alone
    duplicate_rows: int  # rows that repeat an earlier one's texts and label, and so were not counted
    leaks: list[str]  # the columns that give the label away, and so were not scanned
    conflicting_texts: int  # texts that occur with more than one label
    multi_label: bool  # whether a row can have several labels
    _scans: list[Scan] = field(compare=False)  # one, or for a multi-label file one for each scanned label
    _account: list[str] = field(compare=False)  # the sentences about the file that open the printout

    @classmethod
    def from_file(cls, file: LabelledFile, top: int, has_topics: bool) -> "ScanResult":
        """Scan a file for its `top` best cues. `has_topics` adds topics and groups of a column's values."""
        is_multi_label = bool(file.lists)
        scans = scan_each_label(file, top) if is_multi_label else [find_cues(file, top)]
        findings = _findings_of(scans)
        distinct = scans[0].distinct
        notes = []
        if is_multi_label:
            distinct = DistinctRows.from_rows(file.rows)
            findings.sort(key=lambda pair: -pair[1].z)
            notes.append(_multi_label_note(len(scans), len(file.labels)))
        elif has_topics:
            with suppress(NoWordVectors):
                findings += _findings_of(scan_groups(scans[0]))
            findings.sort(key=lambda pair: -_strength(*pair))
            sample_sizes = {len(scan.rows) for scan, _ in findings[:top]} - {len(scans[0].rows)}
            if sample_sizes:
                notes.append(
                    "Topics and groups of a column's values were counted in a sample of "
                    f"{min(sample_sizes):,} rows or more."
                )
        has_baseline = len(file.text_columns) > 1 and not is_multi_label
        return cls(
            rows=len(file.rows),
            scanned_rows=len(scans[0].rows),
            unlabelled_rows=file.unlabelled,
            empty_rows=file.empty,
            text_columns=file.text_columns,
            label_column=file.label_column,
            labels=file.labels,
            notes=[*file.notes, *notes],
            cues=[scan.describe(finding) for scan, finding in findings[:top]],
            one_field_baseline=one_field_baseline(scans[0]) if has_baseline else None,
            duplicate_rows=distinct.duplicates,
            leaks=list(dict.fromkeys(name for scan in scans for name in scan.leaks)),
            conflicting_texts=len(distinct.conflicts),
            multi_label=is_multi_label,
            _scans=scans,
            _account=[*file.account(), *notes, *distinct.notes()],
        )

    def words(self) -> pl.DataFrame:
        """Return every word in at least five rows, with the columns word, label, rows, z and suspicion.

        `label` is the one that the word predicts best, and `z` the z score of that link.
        """
        return pl.concat(map(_word_table, self._scans))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the result to scan.json in `folder`."""
        with OutputFolder(folder).replacing("scan.json") as staged:
            write_json(staged / "scan.json", self.to_dict())

    def _repr_html_(self) -> str:
        """Return the table that a notebook shows."""
        from shortcut_probe.report.templates import template

        return template("discovery/scan/scan.html").render(
            self.to_dict(),
            leak_warning=self._leak_warning(),
            summary=self._summary(),
            caution=CAUTION,
            no_cues=NO_CUES,
            is_whole_page=False,
        )

    def __repr__(self) -> str:
        lines = [self._leak_warning(), ""] if self.leaks else []
        lines += [*self._summary(), ""]
        for rank, cue in enumerate(self.cues, 1):
            lines += _cue_lines(rank, cue)
        lines += ["", CAUTION] if self.cues else [NO_CUES]
        return "\n".join(map(printable, lines))

    def _leak_warning(self) -> str:
        return f"{leak_warning(self.leaks)} The cues below were ranked without that column."

    def _summary(self) -> Iterator[str]:
        """Yield the sentences that come before the cues: how the file was read, and what it holds."""
        yield from self._account
        counts = [f"{printable(name, 40)} {count:,}" for name, count in self.labels.items()]
        more = f" and {len(counts) - LABELS_SHOWN} more" if len(counts) > LABELS_SHOWN else ""
        yield f"{self.rows:,} rows: {', '.join(counts[:LABELS_SHOWN])}{more}."
        if any(scan.lacks_word_vectors for scan in self._scans):
            yield NO_VECTORS
        if self.scanned_rows < self.rows - self.duplicate_rows and not self.multi_label:
            yield f"The file is long, so a random {self.scanned_rows:,} of its rows were scanned."
        baseline = self.one_field_baseline
        if baseline:
            accuracies = [f"{share:.1%} from {column}" for column, share in baseline["accuracy"].items()]
            yield (
                f"Given one text of each pair alone, a bag of words has an accuracy of "
                f"{' and '.join(accuracies)}. Always guessing the commonest label gets "
                f"{baseline['majority']:.1%}."
            )


def _findings_of(scans: list[Scan]) -> list[tuple[Scan, Finding]]:
    """Pair each finding with its scan, which holds the rows that it was counted in."""
    return [(scan, finding) for scan in scans for finding in scan.findings]


def _strength(scan: Scan, finding: Finding) -> float:
    """Return a finding's z score over the square root of its scan's rows, so that samples can be compared."""
    return round(finding.z, 6) / len(scan.rows) ** 0.5


def _multi_label_note(scanned_labels: int, all_labels: int) -> str:
    """Return the sentences that say how a multi-label file was scanned."""
    which = "Each label" if scanned_labels == all_labels else f"Each of its {scanned_labels} commonest labels"
    return (
        f"The file is multi-label. {which} was scanned against its absence. To scan one label alone, name it "
        "as `target`."
    )


def _cue_lines(rank: int, cue: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of the printout for one entry of `ScanResult.cues`."""
    suspicion = "" if cue["suspicion"] is None else f", suspicion {cue['suspicion']:.2f}"
    name = printable(cue["name"], 80)
    label = printable(cue["label"], 60)
    yield f"{rank:2}. {name} -> {label}  [{cue['kind']}{suspicion}]"
    yield (
        f"    In {cue['coverage']:.1%} of rows ({cue['rows']:,}). Of those, {cue['share_with']:.0%} have "
        f"this label, against {cue['share_without']:.0%} of the rest: {100 * cue['effect']:+.0f} points."
    )
    if cue.get("terms"):
        yield f"    Typical words: {printable(', '.join(cue['terms']), LINE_WIDTH)}."
    for row in cue["examples"]:
        texts = [text for text in (row["text"], row["text_pair"]) if text]
        shortened = [printable(text, LINE_WIDTH // len(texts)) for text in texts]
        yield f"      row {row['row']}: {' | '.join(shortened)}"


def _word_table(scan: Scan) -> pl.DataFrame:
    """Return one scan's part of `ScanResult.words`, the highest z first. A pair's texts count as one."""
    lexicon = Lexicon(texts_of(scan.rows, BOTH), scan.labels, len(scan.label_names))
    count = int(np.sum(lexicon.rows >= MIN_ROWS))  # a lexicon has its commonest words first
    words = lexicon.words[:count]
    z = lexicon.z[:count]
    labels = pl.Series(scan.label_names).gather(z.argmax(1))
    text_field = "text" if len(scan.file.text_columns) == 1 else BOTH
    meaning = scan.meaning(text_field) if count else None
    suspicion = pl.repeat(None, count, dtype=pl.Float64, eager=True)
    if meaning:
        # The vectors were fitted on a sample. The words of a rare label that it lacks get no score.
        indices = labels.cast(pl.Enum(scan.corpus.label_names), strict=False).to_physical()
        scores = pl.Series(meaning.suspicion(words, indices.fill_null(0).to_numpy()), dtype=pl.Float64)
        suspicion = scores.round(4).set(indices.is_null(), None)
    columns = {
        "word": pl.Series([display_form(word) for word in words], dtype=pl.String),
        "label": labels,
        "rows": lexicon.rows[:count].astype(int),
        "z": z.max(1).astype(float).round(2),
        "suspicion": suspicion,
    }
    return pl.DataFrame(columns).sort("z", descending=True, maintain_order=True)


def write_words(table: pl.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write the table of words as the CSV file of --words, so that no cell is a formula in a spreadsheet."""
    try:
        write_csv(table, Path(path), APOSTROPHE, decimals=None)
    except OSError as error:
        raise UserError(
            f"--words {os.fspath(path)} cannot be written ({error.strerror}). Name another file."
        ) from None
