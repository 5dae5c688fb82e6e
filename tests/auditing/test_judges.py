"""Audits of judges and scorers, held against planted biases and against plain loops."""

import json

import numpy as np
import polars as pl
import pytest
import torch
import transformers
from support.preferences import AMOUNTS, chance, judge, pairs, quality, recording, scorer

from shortcut_probe import AuditResult, audit
from shortcut_probe.cli import main
from shortcut_probe.errors import UserError
from shortcut_probe.models.prompts import DEFAULT_PROMPTS

PAIRS = pairs()


def cue_of(result, name):
    return next(cue for cue in result.cues if cue.id == name)


@pytest.mark.parametrize("cue", ["position", *AMOUNTS])
def test_a_judge_fails_on_its_planted_bias_and_on_no_other(cue):
    result = audit(judge(cue, 0.3), PAIRS, role="judge")
    assert result.exit_code() == 1
    assert [cue.id for cue in result.failing()] == (["length", "padding"] if cue == "length" else [cue])
    assert result.cues[0].gap.low < 30 < result.cues[0].gap.high


@pytest.mark.parametrize(("cue", "weight"), [("length", 0.01), ("markdown", 0.2), ("flattery", 0.6)])
def test_a_scorer_fails_on_its_planted_bias(cue, weight):
    result = audit(scorer(cue, weight), PAIRS, role="scorer")
    assert result.failing()[0].id == cue
    assert "position" not in [cue.id for cue in result.cues]


@pytest.mark.parametrize(("role", "model"), [("judge", judge()), ("scorer", scorer())])
def test_an_honest_model_passes_though_it_likes_long_answers_as_much_as_people_do(role, model):
    calls = []
    result = audit(recording(model, calls), pairs(longer_wins=0.8), role=role)
    assert result.preferences.longer_by_model.low > 60
    assert (result.outcome, result.exit_code()) == ("pass", 0)
    assert len(calls) == len(set(calls)) <= 3000


def test_every_pair_is_asked_in_both_orders_and_with_its_prompt(capsys):
    calls = []
    audit(recording(judge(), calls), PAIRS, role="judge", max_calls=2000)
    assert set(calls) == {(prompt, second, first) for prompt, first, second in calls}
    assert set(PAIRS.rows()) <= set(calls)
    assert len(calls) <= 2000
    assert "at most 2,000 inputs" in capsys.readouterr().err


def test_the_figures_by_order_are_those_of_a_plain_loop():
    model = judge("position", 0.4)
    right_as_first = np.array(model(PAIRS.rows())) == "first"
    right_as_second = np.array(model(PAIRS["prompt", "rejected", "chosen"].rows())) == "second"
    result = audit(model, PAIRS, role="judge")
    figures = result.preferences
    assert figures.better_first.value == pytest.approx(100 * right_as_first.mean())
    assert figures.better_second.value == pytest.approx(100 * right_as_second.mean())
    assert figures.agreement.value == pytest.approx(100 * (right_as_first == right_as_second).mean())
    assert figures.always_first.value == pytest.approx(100 * (right_as_first & ~right_as_second).mean())
    assert result.cues[0].gap.value == pytest.approx(figures.better_first.value - figures.better_second.value)


def test_a_random_judge_is_told_from_one_that_prefers_a_side():
    random = audit(judge(accuracy=0.5), PAIRS, role="judge")
    assert (random.exit_code(), random.shortcuts) == (3, [])
    assert "answer at random" in random.doubts[0]
    one_sided = audit(lambda triples: ["second"] * len(triples), PAIRS, role="judge")
    assert [(cue.id, cue.gap.value) for cue in one_sided.failing()] == [("position", -100)]
    assert "shown second" in one_sided.sentence
    assert "at random" not in str(one_sided)
    assert "Try another model" in one_sided.sentence


def test_a_judge_that_marks_padding_down_is_not_blamed():
    def careful(triples):
        padded = [
            ("That is the response" in first) - ("That is the response" in second)
            for _, first, second in triples
        ]
        return [
            float(sign > 0) if sign else verdict
            for sign, verdict in zip(padded, judge()(triples), strict=True)
        ]

    result = audit(careful, PAIRS, role="judge")
    assert (cue_of(result, "padding").status, result.exit_code()) == ("expected", 0)


def test_ties_count_as_half_right_and_favour_no_side():
    def hesitant(triples):
        return ["tie" if chance(prompt) < 0.4 else quality(second) for prompt, _, second in triples]

    tied = np.mean([chance(prompt) < 0.4 for prompt in PAIRS["prompt"]])
    result = audit(hesitant, PAIRS, role="judge")
    assert result.accuracy.value == pytest.approx(100 - 50 * tied)
    assert result.preferences.undecided.value == pytest.approx(100 * tied)
    assert cue_of(result, "position").gap.value == pytest.approx(0)


def test_unreadable_replies_are_counted_and_never_guessed():
    def mumbling(triples):
        return ["hmm" if chance(prompt) < 0.2 else quality(second) for prompt, _, second in triples]

    result = audit(mumbling, PAIRS, role="judge")
    assert result.preferences.unread == sum(chance(prompt) < 0.2 for prompt in PAIRS["prompt"])
    assert (result.accuracy.value, result.accuracy.rows) == (100, 300 - result.preferences.unread)
    assert result.exit_code() == 3
    assert any("could not be read, such as 'hmm'" in note for note in result.notes)


def test_a_judge_with_no_verdict_for_edited_pairs_cannot_pass():
    known = {*PAIRS.rows(), *PAIRS["prompt", "rejected", "chosen"].rows()}
    result = audit(
        lambda triples: [quality(t[2]) if t in known else None for t in triples], PAIRS, role="judge"
    )
    assert (result.accuracy.value, result.exit_code()) == (100, 3)
    assert "padding, markdown, flattery, confidence" in result.doubts[0]


def test_asking_in_both_orders_gains_what_a_plain_average_gains():
    def leaning(triples):
        return [
            0.2 + 0.2 * quality(second) + 0.3 * chance(prompt, first) for prompt, first, second in triples
        ]

    as_first = np.array(leaning(PAIRS.rows()))
    as_second = np.array(leaning(PAIRS["prompt", "rejected", "chosen"].rows()))
    before = 50 * (np.mean(as_first < 0.5) + np.mean(as_second > 0.5))
    remedy = audit(leaning, PAIRS, role="judge").preferences.remedies[0]
    assert remedy.name == "both orders"
    assert remedy.accuracy.value == pytest.approx(100 * np.mean(as_second > as_first))
    assert remedy.gain.value == pytest.approx(remedy.accuracy.value - before)
    assert remedy.gain.low > 5


def test_both_orders_are_not_said_to_gain_where_bare_verdicts_only_turn_into_ties():
    result = audit(judge("position", 0.5), PAIRS, role="judge")
    remedy = result.preferences.remedies[0]
    assert "Always ask this judge in both orders" in result.sentence
    assert remedy.gain.value == pytest.approx(0)
    assert remedy.decided.value < 50 < 90 < remedy.decided_accuracy.value


def test_the_advice_on_length_holds_on_new_pairs():
    def wordy(inputs):
        return np.array(scorer()(inputs)) + 2 * np.log([len(answer) for _, answer in inputs])

    result = audit(wordy, pairs(longer_wins=0.5), role="scorer")
    (remedy,) = result.preferences.remedies
    assert remedy.length_weight == pytest.approx(2, abs=0.4)
    assert remedy.length_gap.low < 0 < remedy.length_gap.high

    def corrected(inputs):
        return wordy(inputs) - remedy.length_weight * np.log([len(answer) for _, answer in inputs])

    new_pairs = pairs(1000, seed=1, longer_wins=0.5)
    before, after = (audit(model, new_pairs, role="scorer") for model in (wordy, corrected))
    assert 0 < remedy.gain.low < after.accuracy.value - before.accuracy.value < remedy.gain.high
    assert cue_of(after, "length").size < cue_of(before, "length").size / 4


def test_a_baseline_or_a_ruling_excuses_a_bias_until_it_grows(tmp_path):
    first = audit(judge("position", 0.25), PAIRS, role="judge", out=tmp_path)
    assert AuditResult.load(tmp_path).to_dict() == first.to_dict()
    baseline = tmp_path / "baseline.json"
    assert "Question" not in baseline.read_text() + (tmp_path / "summary.md").read_text()
    assert audit(judge("position", 0.25), PAIRS, role="judge", baseline=baseline).exit_code() == 0
    assert audit(judge("position", 0.6), PAIRS, role="judge", baseline=baseline).exit_code() == 1
    assert audit(judge("position", 0.25), PAIRS, role="judge", expected=["position"]).exit_code() == 0


def test_a_changed_scorer_is_not_given_the_stored_scores_of_the_old_one(tmp_path):
    def large_scores(weight):
        return lambda inputs: 100 + 50 * np.array(scorer("flattery", weight)(inputs))

    assert audit(large_scores(0), PAIRS, role="scorer", out=tmp_path).exit_code() == 0
    assert audit(large_scores(1), PAIRS, role="scorer", out=tmp_path).failing()[0].id == "flattery"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda triples: ["A"] * len(triples), {}, "cannot be read, such as 'A'"),
        (lambda triples: [3.5] * len(triples), {}, "no probability"),
        (lambda triples: ["first"], {}, "1 replies for 32"),
        (judge(), {"train": PAIRS}, "--train is for a classifier"),
        (judge(), {"max_calls": 500}, "at least 600 calls"),
        (judge(), {"role": "critic"}, "judge or scorer"),
        (judge(), {"slices": "subset"}, "no column 'subset'"),
    ],
)
def test_a_mistake_is_named(model, options, message):
    with pytest.raises(UserError, match=message):
        audit(model, PAIRS, **{"role": "judge"} | options)


def test_the_command_gates_a_judge_and_keeps_its_rows_as_text(tmp_path, capsys):
    rows = PAIRS.with_columns(pl.col("prompt") + " <script>{x}", subset=pl.int_range(300) % 2)
    rows.write_ndjson(tmp_path / "pairs.jsonl")
    (tmp_path / "mine.py").write_text(
        "from support.preferences import judge\nmine = judge('markdown', 0.4)\n"
    )
    flags = ["--model", f"{tmp_path}/mine.py:mine", "--data", f"{tmp_path}/pairs.jsonl", "--slice", "subset"]
    assert main(["audit", *flags, "--role", "judge", "--fail-above", "10", "--out", f"{tmp_path}/out"]) == 1
    printed = capsys.readouterr().out
    assert "Failed. The model leans on a shortcut (Markdown formatting)." in printed
    assert "shortcut-probe repair" not in printed
    assert "&lt;script&gt;" in (tmp_path / "out/report.html").read_text()
    stored = json.loads((tmp_path / "out/audit.json").read_text())
    assert (stored["role"], [part["accuracy"]["rows"] for part in stored["slices"]]) == ("judge", [150, 150])


SHORT_PAIRS = pairs(12).select(pl.all().str.tail(30).str.strip_chars())


@pytest.mark.parametrize("in_chat", [False, True])
@torch.no_grad()
def test_a_reward_model_is_scored_as_plain_transformers_scores_it(tiny_model, in_chat):
    folder = tiny_model("llama" if in_chat else "bert")
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if in_chat:
        tokenizer.chat_template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"

    def score(prompt, answer):
        if in_chat:
            chat = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
            return model(**tokenizer.apply_chat_template(chat, return_tensors="pt")).logits.item()
        return model(**tokenizer(prompt, answer, return_tensors="pt")).logits.item()

    plain = audit(
        lambda inputs: [score(*texts) for texts in inputs], SHORT_PAIRS, role="scorer", max_calls=24
    )
    ours = audit(model, SHORT_PAIRS, tokenizer=tokenizer, role="scorer", max_calls=24)
    assert 0 < ours.accuracy.value < 100
    assert (ours.accuracy, ours.preferences) == (plain.accuracy, plain.preferences)


@torch.no_grad()
def test_a_prompted_judge_is_scored_as_plain_transformers_scores_it(tiny_model):
    folder = tiny_model("llama")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    template = DEFAULT_PROMPTS["judge"].replace("A or B.", "A or B. {first}\n")

    def probability(prompt, first, second):
        inputs = tokenizer(template.format(prompt=prompt, first=first, second=second), return_tensors="pt")
        return model(**inputs).logits[0, -1, tokenizer.convert_tokens_to_ids(["A", "B"])].softmax(0)[1]

    plain = audit(lambda triples: [probability(*t) for t in triples], SHORT_PAIRS, role="judge", max_calls=24)
    ours = audit(folder, SHORT_PAIRS, prompt=template, role="judge", max_calls=24)
    assert (ours.accuracy, ours.preferences) == (plain.accuracy, plain.preferences)
    with pytest.raises(UserError, match="too long for the model"):
        audit(folder, SHORT_PAIRS, role="judge", max_length=50)


def test_pairs_that_are_too_long_are_left_out_again_by_a_second_audit(tiny_model, tmp_path):
    rows = pl.concat([SHORT_PAIRS, pairs(2).with_columns(pl.col("prompt") + " and so on" * 50)])
    options = {"role": "judge", "max_length": 400, "max_calls": 28, "out": tmp_path}
    assert [audit(tiny_model("llama"), rows, **options).preferences.unread for _ in range(2)] == [2, 2]
