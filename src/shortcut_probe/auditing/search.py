"""Finding the cues to test: in the labelled rows, and in the model's own predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.suspects import Judge, Suspect, most_enriched, p_value
from shortcut_probe.cues.boilerplate import grown, slots
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.evidence import MIN_PLACES
from shortcut_probe.cues.families import families, relatives, style
from shortcut_probe.cues.phrases import Word
from shortcut_probe.cues.pools import Terms
from shortcut_probe.cues.ranking import Finding
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.scan import Scan, find_cues
from shortcut_probe.data.reading.labelled import OTHER
from shortcut_probe.repairs.scored import Scored

FINDINGS, REACTIONS = 200, 12
MISLEADING = 1e-4  # a p value
MOSTLY = 0.6  # of a cue's rows


def in_the_rows(judge: Judge, scans: Sequence[Scan], named: Sequence[Cue]) -> list[Suspect]:
    """`scans` are of the training rows, and then of any others."""
    suspects = [judge.suspect(cue, ruling=rulings.NAMED) for cue in dict.fromkeys(named)]
    findings = [_grown(scans[0], finding) for finding in scans[0].findings]
    findings += [
        (finding.cue, list(scan.file.labels)[finding.label])
        for scan in scans[1:]
        for finding in scan.findings
        if not finding.cue.terms
    ]
    # Of two cues that mark the same rows, the one that comes first here is the better description.
    phrases = [entry for entry in findings if " " in entry[0].value]
    known = {suspect.cue for suspect in suspects}
    for cue, label in chain(_slots(judge), phrases, _pools(judge), findings, _styles(judge, suspects)):
        if cue not in known and _can_be_tested(cue, judge) and not _is_covered(cue, suspects, judge):
            known.add(cue)
            suspect = judge.suspect(cue, label)
            suspects += [suspect] if suspect.predicts_label or not isinstance(cue, Terms) else []
    return suspects


def in_the_predictions(
    judge: Judge, data: Scored, labels: Sequence[str], known: list[Suspect]
) -> list[Suspect]:
    """Words that the model's answers follow. They are found in half of the rows, and measured in the rest."""
    half = len(data.rows) // 2
    truth, rows = (
        data.rows["label"][:half],
        data.rows.with_columns(label=np.array(labels)[data.predicted])[:half],
    )
    if rows["label"].n_unique() < 2:
        return []
    scan, found = find_cues(replace(judge.inputs.files["data"], rows=rows), FINDINGS // 4), list[Suspect]()
    pools = [entry for field in _fields(judge) for entry in _listed(judge, rows, field)]
    words = [_grown(scan, finding) for finding in scan.findings if isinstance(finding.cue, Word)]
    for cue, label in [*pools, *words]:
        if label not in judge.corpus.label_names or _is_covered(cue, known + found, judge, rows):
            continue
        is_shifted = _misleads(cue.detect(rows), truth, rows["label"], label)
        if is_shifted and _means_another_label(cue, label, judge):
            continue
        if is_shifted or (isinstance(cue, Word) and all(cue != other.cue for other in known + found)):
            suspect = judge.suspect(cue, label, rulings.SHIFTED if is_shifted else None)
            found.append(replace(suspect, first_fresh_row=half))
    return sorted(found, key=lambda suspect: suspect.ruling.bar)[:REACTIONS]


def _misleads(mask: np.ndarray, truth: pl.Series, answers: pl.Series, label: str) -> bool:
    """The cue draws the model into errors, and the true labels lean its way far less than the answers do."""
    is_true, is_answered = ((column == label).to_numpy() for column in (truth, answers))
    if mask.all() or p_value(mask[~is_true], answers.filter(~is_true), label) > MISLEADING:
        return False
    true_lean, lean = (values[mask].mean() - values[~mask].mean() for values in (is_true, is_answered))
    return bool(true_lean < lean / 3)


def _means_another_label(cue: Cue, label: str, judge: Judge) -> bool:
    """Then the model has only confused two classes, such as joy and excitement."""
    own = judge.suspect(cue)
    return (
        len(judge.corpus.label_names) > 2
        and own.label not in (None, label)
        and own.ruling.status == rulings.EXPECTED
    )


def _grown(scan: Scan, finding: Finding) -> tuple[Cue, str]:
    cue, rows = finding.cue, scan.rows[finding.rows[:400]]
    return grown(cue, rows) if isinstance(cue, Word) else cue, list(scan.file.labels)[finding.label]


def _fields(judge: Judge) -> Sequence[str]:
    return ("text", "text_pair")[: len(judge.inputs.train.text_columns)]


def _slots(judge: Judge) -> Iterator[tuple[Cue, str]]:
    corpus = judge.corpus
    for field in _fields(judge):
        for cue, label in slots(corpus.rows, corpus.lexicon(field), field):
            if corpus.evidence(cue, corpus.label_names[label]).is_added:
                yield cue, corpus.label_names[label]


def _pools(judge: Judge) -> Iterator[tuple[Cue, str]]:
    corpus = judge.corpus
    for field in _fields(judge):
        yield from _listed(judge, corpus.rows, field)
        meaning = corpus.meaning(field)
        for family, label in families(corpus.lexicon(field), meaning, field):
            # A word that is added to texts does not make its honest neighbours a family.
            pool = family.as_seen(corpus.rows)
            others = pool and replace(pool, value=",".join(pool.terms[1:]))
            name = corpus.label_names[label]
            if pool and others:
                if not corpus.evidence(pool, name).is_added:
                    yield pool, name
                else:
                    yield (
                        _completed(pool, name, judge) if corpus.evidence(others, name).is_added else others,
                        name,
                    )


def _completed(pool: Terms, label: str, judge: Judge) -> Terms:
    """A family that is added to texts takes in looser relatives that are added too, or too rare to tell."""
    corpus, terms = judge.corpus, pool.terms
    meaning = corpus.meaning(pool.field)
    for word, is_near in relatives(pool, meaning, corpus.label_names.index(label)):
        evidence = corpus.evidence(Word(word, field=pool.field), label)
        if evidence.has_grammar and (evidence.is_added or (is_near and evidence.rows < MIN_PLACES)):
            terms.append(word)
    return replace(pool, value=",".join(terms))


def _listed(judge: Judge, rows: pl.DataFrame, field: str) -> Iterator[tuple[Cue, str]]:
    for kind, terms in judge.kinds.items():
        if pool := Terms(",".join(terms), field=field, title=kind).as_seen(rows):
            yield pool, most_enriched(pool.detect(rows), rows["label"])


def _styles(judge: Judge, suspects: Sequence[Suspect]) -> Iterator[tuple[Cue, str]]:
    added = {
        token for suspect in suspects if suspect.ruling == rulings.ADDED for token in _tokens(suspect.cue)
    }
    for field in _fields(judge):
        if found := style(judge.corpus.lexicon(field), field, added):
            yield found, most_enriched(found.detect(judge.corpus.rows), judge.corpus.rows["label"])


def _can_be_tested(cue: Cue, judge: Judge) -> bool:
    tables = judge.inputs.data, judge.inputs.train.rows
    return not isinstance(cue, Column) or all(OTHER + cue.column in rows for rows in tables)


def _is_covered(
    cue: Cue, suspects: Sequence[Suspect], judge: Judge, rows: pl.DataFrame | None = None
) -> bool:
    """It is another cut of a scale that is tested already, or part of a likely or an expected cue."""
    rows = judge.corpus.rows.head(3000) if rows is None else rows
    covering = (rulings.RULED, rulings.MILD)
    for other in (s.cue for s in suspects if s.ruling.status == rulings.LEARNED or s.ruling in covering):
        if cue.type == other.type and (
            cue.type in ("case", "overlap") or (cue.type, cue.field) == ("length", other.field)
        ):
            return True
        if "style" not in (cue.type, other.type) and _tokens(cue) & _tokens(other):
            mask = cue.detect(rows)
            if np.sum(mask & getattr(other, "frame", other).detect(rows)) > MOSTLY * mask.sum():
                return True
    return False


def _tokens(cue: Cue) -> set[str]:
    terms = [*cue.terms, *getattr(cue, "others", ()), *getattr(cue, "frame", cue).terms]
    return {token for term in terms for token in term.split()}
