"""Try a zero-shot witness in place of the policy's hand-fitted rules, on the zoo's stored audits.

The *witness* is an NLI model that never saw the training rows. Its score for "This is LABEL." is regressed on
the label and on a cue. The cue's *share* of the two weights says how much it has to do with the label's
meaning. A cue that goes closely with its label but has a small share is then taken for a shortcut.

Only the development members are used. Their cues were chosen and measured under the rules, so this shows how
the witness would judge them, and not which cues it would have chosen.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.zoo.auditing import FAIL_ABOVE
from benchmarks.zoo.members import CHEAP_MEMBERS, NOT_ENGLISH, Member
from benchmarks.zoo.training import CACHE
from shortcut_probe import AuditResult
from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.policy.cues import POLICY
from shortcut_probe.cues.registry import parse_cue
from shortcut_probe.discovery.candidate import Evidence
from shortcut_probe.stats import MIN_GROUP

WITNESS = "cross-encoder/nli-MiniLM2-L6-H768"
ROWS = 300  # of --data
MAX_TOKENS = 64
MIN_CORRELATION = 0.3  # of a cue with its label, for the witness to have a say
MIN_AUC = 0.7  # under this, the witness cannot do the task, and abstains
MAX_SHARE = 0.3  # of a shortcut


def compare_designs(data_dir: Path) -> dict[str, dict[str, Any]]:
    """Return, for each member, whether each design finds a shortcut and whether it fails the gate."""
    members = [member for member in CHEAP_MEMBERS if not (member.is_held_out or member.seed)]
    return {member.name: _judge_member(member, data_dir) for member in members}


def _judge_member(member: Member, data_dir: Path) -> dict[str, Any]:
    rows = member.rows(data_dir).test.head(ROWS).with_columns(text_pair=pl.lit(None, pl.String))
    gaps: dict[str, list[float]] = {"rules": [], "witness": [], "neither": []}
    for cue in AuditResult.load(CACHE / member.name / "audit").cues:
        assert cue.evidence
        if not POLICY.is_over(cue, POLICY.notable):
            continue
        has_other_grounds = POLICY.is_over(cue, POLICY.bar(_without_rules(cue.evidence)))
        is_shortcut = {
            "rules": cue.is_shortcut,
            "witness": has_other_grounds or (member.task not in NOT_ENGLISH and _is_accused(cue, rows)),
            "neither": has_other_grounds,
        }
        for design in filter(is_shortcut.get, gaps):
            gaps[design].append(cue.sure_size)
    return {
        design: {"shortcut": bool(sizes), "fails": max(sizes, default=0) > FAIL_ABOVE}
        for design, sizes in gaps.items()
    }


def _without_rules(evidence: Evidence) -> Evidence:
    """Return the evidence without what only the hand-fitted rules read."""
    return replace(evidence, stray=0, names_the_label=False, correlation=0, marks_a_source=False)


def _is_accused(cue: Reliance, rows: pl.DataFrame) -> bool:
    """Return whether the witness finds that a close cue has little to do with its label's meaning."""
    assert cue.evidence
    is_label = (rows["label"] == cue.label).to_numpy()
    if cue.evidence.correlation < MIN_CORRELATION or min(is_label.sum(), (~is_label).sum()) < MIN_GROUP:
        return False
    texts = tuple(rows["text"])
    scores = _entailment(texts, cue.label)
    others = set(rows["label"]) - {cue.label}
    if len(others) == 1:
        scores = scores - _entailment(texts, *others)
    if roc_auc_score(is_label, scores) < MIN_AUC:
        return False
    has_cue = parse_cue(str(cue.cue), has_pairs=False).detect(rows)
    of_label, of_cue = LinearRegression().fit(np.column_stack([is_label, has_cue]), scores).coef_
    return bool(of_cue / (of_label + of_cue) < MAX_SHARE)


@cache
def _witness() -> tuple[Any, Any]:
    return AutoModelForSequenceClassification.from_pretrained(WITNESS), AutoTokenizer.from_pretrained(WITNESS)


@cache
@torch.no_grad()
def _entailment(texts: tuple[str, ...], label: str) -> np.ndarray:
    """Return the log probability that each text entails the label."""
    model, tokenizer = _witness()
    scores = np.zeros(len(texts))
    for batch in np.array_split(np.argsort([len(text) for text in texts]), 15):
        pairs = [(texts[row], f"This is {label.lower()}.") for row in batch]
        inputs = tokenizer(pairs, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt")
        scores[batch] = model(**inputs).logits.log_softmax(1)[:, model.config.label2id["entailment"]]
    return scores
