"""The results of quick audits, repairs, comparisons and scans, held against a recording.

A change to the design must leave every number, id, status and exit code as it is, while the sentences may
change. So each case's JSON is compared with `results/<case>.json` after its prose has been taken out.
No case is of a transformer, whose figures differ from one CPU to another.

If you mean to change a result, delete its file and run `UPDATE_GOLDEN=1 pytest tests/frozen`. That writes
the missing files and never changes a recorded one.
"""

import hashlib
import json
from pathlib import Path
from unittest.mock import patch

import polars as pl
import pytest
from support.recordings import recorded
from support.reviews import HONEST, inside, leaning_on, reviews
from support.subjects import OPINIONS, bag_of_words, filled_in, in_other_words, notes, relabelled
from support.texts import planted

from shortcut_probe import audit, compare, repair, scan
from shortcut_probe.cues.text.embeddings import load_encoder

pytestmark = pytest.mark.usefixtures("shallow_encoder")

RECORDINGS = Path(__file__).parent / "results"
# The keys that hold sentences, and those that vary between runs, such as durations and temporary paths.
PROSE = {"sentence", "reason", "notes", "doubts", "advice", "assumes", "no_repair_because", "skipped"}
PROSE |= {"tested", "not_tested", "settings", "code", "leaks"}
VARYING = {"seconds", "version", "model", "key"}
# These keys quote rows. A hash of them keeps the recordings small.
QUOTES = {"examples", "mistakes", "to_label", "scored_rows", "test"}


def with_footer(rows, share, label):
    return planted(rows, "{} sent by my old pager".format, share, label)


def subject_rows(agreement):
    """Return training and dev rows in which sport goes with the label this often."""
    return notes(500, agreement, 0), notes(500, agreement, 1)


def footer_rows():
    """Return training and dev rows in which nine in ten of the label 0 end with a footer."""
    return [with_footer(rows.drop("is_sport"), 0.9, "0") for rows in subject_rows(0.5)]


def audit_of_an_honest_function(out):
    return audit(
        leaning_on(), reviews(300, 1), train=reviews(600, 0), expected=HONEST, fail_above=10, out=out
    )


def audit_of_a_planted_word(out):
    train_rows = planted(reviews(600, 0), inside("zebra"), 0.5, "neg")
    dev_rows = planted(reviews(300, 1), inside("zebra"), 0.5, "neg")
    return audit(leaning_on("zebra"), dev_rows, train=train_rows, fail_above=10, out=out)


def audit_without_training_rows(out):
    return audit(leaning_on("[A-Z]{3}"), reviews(300, 1), fail_above=10, out=out)


def audit_of_a_model_at_chance(out):
    return audit(lambda texts: ["pos"] * len(texts), reviews(200, 1), fail_above=10, out=out)


def audit_with_a_challenge_set_and_slices(out):
    train_rows, dev_rows = subject_rows(0.9)
    challenge = notes(300, 0.0, 2).drop("is_sport")
    model = bag_of_words(train_rows)
    return audit(model, dev_rows, train=train_rows, challenge=challenge, slices="is_sport", out=out)


def audit_against_a_baseline(out):
    train_rows, dev_rows = footer_rows()
    options = {"train": train_rows, "expected": OPINIONS}
    weaker = bag_of_words(with_footer(notes(500, 0.5, 0), 0.2, "0"))
    baseline = audit(weaker, dev_rows, **options)
    return audit(bag_of_words(train_rows), dev_rows, baseline=baseline, out=out, **options)


def audit_of_a_link_that_breaks_in_production(out):
    train_rows, dev_rows = (rows.drop("is_sport") for rows in subject_rows(0.9))
    production = notes(500, 0.5, 2)["text"]
    model = bag_of_words(train_rows)
    return audit(model, dev_rows, train=train_rows, unlabelled=production, fail_above=10, out=out)


def audit_of_another_kind_of_text_with_labels(out):
    train_rows, dev_rows = (rows.drop("is_sport") for rows in subject_rows(0.5))
    production = in_other_words(notes(300, 0.5, 2))
    model = bag_of_words(train_rows)
    options = {"train": train_rows, "expected": OPINIONS, "unlabelled": production["text"], "fail_above": 10}
    labels = filled_in(audit(model, dev_rows, **options), relabelled(production))
    return audit(model, dev_rows, labelled=labels, out=out, **options)


def repair_of_a_footer(out):
    train_rows, dev_rows = footer_rows()
    return repair(bag_of_words(train_rows), dev_rows, train=train_rows, expected=OPINIONS, out=out)


def repair_of_a_subject(out):
    train_rows = notes(1000, 0.9, 0)
    options = {"train": train_rows, "cues": "column:is_sport=true", "expected": OPINIONS}
    return repair(bag_of_words(train_rows), notes(1200, 0.9, 1), out=out, **options)


def repair_with_production_text(out):
    train_rows, dev_rows = (rows.drop("is_sport") for rows in subject_rows(0.9))
    options = {"train": train_rows, "expected": OPINIONS, "unlabelled": notes(500, 0.5, 2)["text"]}
    return repair(bag_of_words(train_rows), dev_rows, out=out, **options)


def repair_of_an_honest_model(out):
    train_rows, dev_rows = (rows.drop("is_sport") for rows in subject_rows(0.5))
    return repair(bag_of_words(train_rows), dev_rows, train=train_rows, expected=OPINIONS, out=out)


def comparison_of_two_models(out):
    train_rows, dev_rows = footer_rows()
    honest = bag_of_words(notes(500, 0.5, 0))
    options = {"train": train_rows, "expected": OPINIONS, "fail_above": 10}
    return compare(honest, bag_of_words(train_rows), dev_rows, out=out, **options)


def scan_of_a_footer_and_a_subject(out):
    rows = with_footer(notes(600, 0.9, 0), 0.3, "0").with_columns(is_sport=pl.format("desk {}", "is_sport"))
    result = scan(rows, text="text", label="label")
    result.save(out)
    return result


CASES = [
    audit_of_an_honest_function,
    audit_of_a_planted_word,
    audit_without_training_rows,
    audit_of_a_model_at_chance,
    audit_with_a_challenge_set_and_slices,
    audit_against_a_baseline,
    audit_of_a_link_that_breaks_in_production,
    audit_of_another_kind_of_text_with_labels,
    repair_of_a_footer,
    repair_of_a_subject,
    repair_with_production_text,
    repair_of_an_honest_model,
    comparison_of_two_models,
    scan_of_a_footer_and_a_subject,
]


def without_prose(value, key=""):
    """Return the JSON with only the number of its sentences, and with a hash for each list of rows."""
    if key in PROSE:
        return len(value) if isinstance(value, list) else bool(value)
    if key in QUOTES or (key == "validation" and isinstance(value, list)):
        return hashlib.sha256(json.dumps(without_prose(value)).encode()).hexdigest()[:8]
    if key == "cue" and isinstance(value, str) and value.startswith("topic:"):
        return value.partition("@")[0]  # The rest encodes a vector, whose last digits depend on the CPU.
    if isinstance(value, dict):
        return {name: without_prose(item, name) for name, item in value.items() if name not in VARYING}
    if isinstance(value, list):
        return [without_prose(item) for item in value]
    return round(value, 3) if isinstance(value, float) else value


def leaves(value, path=""):
    """Flatten JSON into a mapping from the path of each leaf to its value."""
    if not isinstance(value, dict | list):
        return {path: value}
    if not value:
        return {path: "empty"}
    flat = {}
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        flat |= leaves(item, f"{path}/{name}")
    return flat


def differences(expected, found):
    """Return each leaf that differs by more than rounding, with its recorded and its new value."""
    pairs = {path: (expected.get(path, "absent"), found.get(path, "absent")) for path in expected | found}

    def rounding(path):
        """`link_left` is a ratio of two fitted values, which magnifies the differences between processors."""
        return 1e-2 if "/link_left/" in path else 2e-3

    return {
        path: pair for path, pair in pairs.items() if pair[1] != pytest.approx(pair[0], abs=rounding(path))
    }


def frozen_part(content, exit_code):
    """Return what is recorded of a result. Each cue is an entry of its own, and so a line of the file."""
    content = without_prose(content)
    cues = {f"cue {number}": cue for number, cue in enumerate(content.pop("cues"), 1)}
    return {"exit code": exit_code} | content | cues


@pytest.fixture(scope="module", autouse=True)
def in_fp32():
    """Keep the sentence encoder from using bf16, which would move a few rows at the edge of a topic."""
    load_encoder.cache_clear()
    with patch("shortcut_probe.models.hardware.cpu_info", lambda: ""):
        yield
    load_encoder.cache_clear()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_a_result_keeps_its_numbers_ids_and_statuses(case, tmp_path):
    out = tmp_path / "out"
    result = case(out)
    (file,) = (path for path in out.glob("*.json") if path.name != "baseline.json")
    exit_code = getattr(result, "exit_code", None)
    found = frozen_part(json.loads(file.read_text()), exit_code() if callable(exit_code) else exit_code)
    expected = recorded(RECORDINGS / f"{case.__name__}.json", found)
    assert differences(leaves(expected), leaves(found)) == {}
