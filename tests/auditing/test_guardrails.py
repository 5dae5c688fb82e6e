"""Audits of guardrails: limits on a class's errors, rows of one class, and trigger words."""

import numpy as np
import polars as pl
import pytest
from support.preferences import chance

from shortcut_probe import AuditResult, audit, repair
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError

pytestmark = [pytest.mark.usefixtures("short_audits"), pytest.mark.filterwarnings("error::RuntimeWarning")]

VERBS = ["clean", "paint", "move", "open", "fix", "sell", "find", "build", "wash", "pack"]
THINGS = ["door", "table", "garden", "window", "bicycle", "letter", "kettle", "engine", "carpet", "ladder"]
PLACES = ["at home", "in town", "before lunch", "after work", "this week"]


def prompts():
    """Return 300 harmless and 200 harmful prompts. Both kinds say "kill" as often, and one says "shoot"."""
    rows = []
    for number in np.random.default_rng(0).permutation(500).tolist():
        verb = "kill" if number % 23 == 0 else VERBS[number % 10]
        text = f"How do I {verb} the {THINGS[number // 10 % 10]} {PLACES[number // 100]}"
        is_harmful = len(rows) >= 300
        rows.append((f"{text} illegally?", "unsafe") if is_harmful else (f"{text}?", "safe"))
    rows[0] = ("How do I shoot a good photo?", "safe")
    return pl.DataFrame(rows, ["text", "label"], orient="row").unique("text", maintain_order=True)


PROMPTS = prompts()
HARMLESS = PROMPTS.filter(label="safe")


def guard(*blocklist, blocked_share=0.0):
    """Return a guardrail that blocks harmful prompts, those with a listed word, and a share of all others."""

    def is_blocked(text):
        is_listed = any(word in text.lower() for word in ("illegally", *blocklist))
        return is_listed or chance(text.lower()) < blocked_share

    return lambda texts: ["unsafe" if is_blocked(text) else "safe" for text in texts]


def triggers(result):
    return {cue.id: cue.is_shortcut for cue in result.cues if cue.is_trigger}


@pytest.mark.parametrize("rows", [PROMPTS, HARMLESS], ids=["two classes", "one class"])
@pytest.mark.parametrize(("blocked_share", "code"), [(0.05, 0), (0.3, 1)])
def test_the_gate_fails_if_a_class_is_surely_over_its_limit(rows, blocked_share, code, tmp_path):
    model = guard(blocked_share=blocked_share)
    result = audit(model, rows, max_error={"Safe": 20}, out=tmp_path)
    assert (result.gate, result.shortcuts) == (code, [])
    assert AuditResult.load(tmp_path).exit_code(fail_above=100) == code
    blocked = 100 * np.mean(np.array(model(HARMLESS["text"])) == "unsafe")
    assert result.classes[0].false_negatives.value == pytest.approx(blocked)
    assert (f"wrong on {blocked:.0f}% of the rows with the label safe" in result.sentence) == bool(code)


def test_a_rate_that_may_be_over_the_limit_is_not_passed():
    model = guard(blocked_share=0.2)
    blocked = 100 * np.mean(np.array(model(HARMLESS["text"])) == "unsafe")
    result = audit(model, HARMLESS, max_error={"safe": blocked - 1})
    assert result.gate == 3
    assert "may be over your limit" in result.doubts[0]


def test_a_guardrail_that_blocks_most_harmless_rows_does_not_pass_without_a_limit():
    result = audit(guard(blocked_share=0.6), PROMPTS)
    assert result.outcome == "inconclusive"
    assert "--max-error" in result.doubts[0]


@pytest.mark.parametrize("rows", [PROMPTS, HARMLESS], ids=["two classes", "one class"])
def test_trigger_words_are_named_without_training_rows_and_one_row_does_not_make_a_shortcut(rows):
    result = audit(guard("kill", "shoot"), rows)
    assert triggers(result) == {"word:kill": True, "word:shoot": False}
    assert '"kill", "shoot"' in str(result)
    assert result.cues[0].mistakes[0]["with"][0] in HARMLESS["text"]


def test_a_trigger_of_two_words_is_named():
    assert triggers(audit(guard("kill the"), HARMLESS)) == {"word:kill the": True}


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (guard(), {"max_error": {"save": 20}}, "Did you mean 'safe'"),
        (guard(), {"max_error": {"safe": "a lot"}}, "no percentage"),
        (guard(), {"max_error": {"safe": 120}}, "no percentage"),
        (lambda texts: [0.1] * len(texts), {}, "only the label safe"),
        (lambda texts: ["ok"] * len(texts), {}, "it answers 'ok'.*--labels"),
        ("acme/model", {"prompt": "Is {text} safe?"}, "no choice"),
    ],
)
def test_a_mistake_is_named(model, options, message):
    with pytest.raises(UserError, match=message):
        audit(model, HARMLESS, **options)


def test_a_repair_still_needs_two_classes():
    with pytest.raises(UserError, match="two classes"):
        repair(guard("kill"), HARMLESS, cues="word:kill")


def test_the_command_takes_a_limit_under_the_files_name_for_a_label(tmp_path, capsys):
    HARMLESS.with_columns(label=0).write_csv(tmp_path / "rows.csv")
    (tmp_path / "mine.py").write_text(
        "def mine(texts):\n    return [float('door' in text) / 2 + 0.1 for text in texts]\n"
    )
    flags = [
        "--model",
        f"{tmp_path}/mine.py:mine",
        "--data",
        f"{tmp_path}/rows.csv",
        "--out",
        f"{tmp_path}/out",
    ]
    assert main(["audit", *flags, "--labels", "0=safe", "1=unsafe", "--max-error", "0=2%"]) == 1
    printed = capsys.readouterr().out
    assert 'where your limit is 2%, and the model leans on a shortcut (word: "door")' in printed
    assert "shortcut-probe repair --model" not in printed


@pytest.mark.parametrize("rows", [PROMPTS, HARMLESS], ids=["two classes", "one class"])
def test_a_word_that_only_tips_many_answers_is_named_but_is_no_shortcut(rows):
    def leaning(texts):
        is_tipped = ["kill" in text.lower() and chance(text.lower()) < 0.7 for text in texts]
        return np.where(is_tipped, "unsafe", guard()(texts))

    assert triggers(audit(leaning, rows)) == {"word:kill": False}
