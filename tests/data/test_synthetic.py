"""The synthetic corpus is labelled rightly, and cannot be solved by remembering its training wording."""

import re

from shortcut_probe.data.synthetic import SUBJECTS, TRAIN, VALIDATION, generate


def test_validation_wording_is_unseen_in_training():
    splits = generate()
    words = {name: set(" ".join(split["sentence"]).split()) for name, split in splits.items()}
    opinions = set(f"{VALIDATION.negative} {VALIDATION.positive}".split())
    assert opinions <= words["validation"]
    assert not opinions & words["train"]
    frames = "|".join((*TRAIN.plain, *TRAIN.negated, *TRAIN.contrasted))
    frames = frames.replace("{subject}", f"({SUBJECTS.replace(' ', '|')})")
    seen = re.compile(re.sub(r"\{\w+\}", r"\\w+", frames))
    matches = {name: {bool(seen.fullmatch(s)) for s in split["sentence"]} for name, split in splits.items()}
    assert matches == {"train": {True}, "validation": {False}}


def test_labels_follow_negation_and_contrast():
    table = generate()["train"].cast({"label": int})
    kinds = set()
    for sentence, label in table.iter_rows():
        clause = sentence.rpartition(" but ")[2].split()
        negated = "not" in clause or "never" in clause
        assert label == (bool(set(clause) & set(TRAIN.positive.split())) != negated)
        kinds.add((negated, " but " in sentence))
    assert len(kinds) == 3
    assert (table["sentence"].n_unique(), table["label"].mean()) == (12000, 0.5)
