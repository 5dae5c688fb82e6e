"""The stages `check` and `extract_pretrained` for a language model that answers a prompt."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from support.classifiers import saved, tiny_classifier
from support.studies import run_in_process, small_config

from shortcut_probe.data.sources import NLI
from shortcut_probe.errors import UserError
from shortcut_probe.hub import download_model
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.pipeline.job import Context, Job
from shortcut_probe.pipeline.registry import SHORTCUTS
from shortcut_probe.pipeline.stages.__main__ import run_job
from shortcut_probe.pipeline.stages.prompting import answers_by_label
from shortcut_probe.pipeline.store.arrays import read_predictions
from shortcut_probe.pipeline.store.artefacts import read_rows, write_rows
from shortcut_probe.pipeline.store.manifest import read_manifest, write_manifest

LABELS = ["negative", "positive"]
PROMPT = "Review: {text} Good?"
PAIR_PROMPT = "{text} So {text_pair}?"
CHAT = "U: {{ messages[0].content }}\nA:"
# The lengths are out of order, two are equal, and one text is repeated.
WORDS = ["a dull film", "fine", "so very long and slow", "a good film", "fine", "no"]
SINGLES = [(text, None) for text in WORDS]
PAIRS = list(zip(WORDS, reversed(WORDS), strict=True))


@dataclass
class Stages:
    """Runs single jobs on a local model, over rows that stand for both a source and a data set."""

    cache: Path

    def check(self, model, rows=SINGLES, **settings):
        """Return the manifest of a `check` job."""
        return read_manifest(self._run("check", "source", model, rows, settings))

    def extract(self, model, rows=SINGLES, layers="last", pooling="head", **settings):
        """Return the manifest of an extraction, its predictions, and each row's states if it has any."""
        settings["readings"] = [{"input": "dataset", "sets": ["all"], "layers": layers, "pooling": pooling}]
        folder = self._run("extract_pretrained", "dataset", model, rows, settings)
        predictions = read_predictions(folder)
        states = None
        if layers != "none":
            stored = load_file(folder / "states/step-000000.safetensors")["states"]
            states = stored[predictions["state_row"].to_numpy()]
        return read_manifest(folder), predictions, states

    def _run(self, stage, role, model, rows, settings):
        shutil.rmtree(self.cache, ignore_errors=True)
        fetch = self._finished_job("fetch_model")
        data = self._finished_job("fetch_data")
        table = pl.DataFrame(rows, {"text": pl.String, "text_pair": pl.String}, orient="row")
        labels = pl.Series([LABELS[row % 2] for row in range(len(rows))])
        write_rows(data, table.with_columns(label=labels, split=pl.lit("train"), set=pl.lit("all")))
        defaults = {"model": "m", "prompt": PROMPT, "head": {}, "precision": "fp32"}
        defaults["tokens"] = {"max_length": settings.pop("max_length", 64)}
        inputs = {"model": fetch.folder, role: data.folder}
        folder = self.cache / stage / "job-0"
        run_job(
            Job(stage, "job-0", str(folder), defaults | settings, inputs, Context(model_folder=str(model)))
        )
        return folder

    def _finished_job(self, stage):
        job = Job(stage, "job-0", str(self.cache / stage / "job-0"), {})
        Path(job.folder).mkdir(parents=True)
        write_manifest(job, {"labels": LABELS}, 0)
        return job


@pytest.fixture
def stages(tmp_path):
    return Stages(tmp_path / "cache")


def language_model(folder, architecture="llama", template=None):
    """Save a tiny language model with this chat template, and return its folder, it and its tokenizer."""
    kind = tf.AutoModelForSeq2SeqLM if architecture in ("t5", "bart") else tf.AutoModelForCausalLM
    model, tokenizer = tiny_classifier(architecture, kind=kind)
    tokenizer.chat_template = template
    return saved(folder / "model", model, tokenizer), model, tokenizer


@torch.no_grad()
def log_probability(model, prompt, answer):
    """Return the log probability of an answer's ids after a prompt's, by teacher forcing in transformers."""
    if model.config.is_encoder_decoder:
        loss = model(torch.tensor([prompt]), labels=torch.tensor([answer])).loss
    else:
        targets = [-100] * len(prompt) + answer
        loss = model(torch.tensor([prompt + answer]), labels=torch.tensor([targets])).loss
    return -loss.item() * len(answer)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("pooling", ["head", "mean"])
@pytest.mark.parametrize(
    ("architecture", "template"), [("gpt2", None), ("llama", CHAT), ("gemma3", None), ("opt", None)]
)
def test_a_decoder_gives_the_logits_and_states_of_transformers(
    stages, tmp_path, architecture, template, pooling
):
    folder, model, tokenizer = language_model(tmp_path, architecture, template)
    answers = {"yes": "positive", "no": "negative"}  # not in the order of the labels
    manifest, predictions, states = stages.extract(folder, layers="all", pooling=pooling, head=answers)
    assert manifest["labels"] == manifest["task_labels"] == LABELS
    for row, text in enumerate(WORDS):
        prompt = PROMPT.format(text=text)
        ids = tokenizer(f"U: {prompt}\nA:" if template else prompt, add_special_tokens=not template).input_ids
        words = ["no", "yes"] if template else [" no", " yes"]
        answer_ids = tokenizer(words, add_special_tokens=False).input_ids
        expected = [log_probability(model, ids, answer) for answer in answer_ids]
        assert_close(predictions["logits"][row], expected)
        assert predictions["prediction"][row] == np.argmax(expected)
        with torch.no_grad():  # of the prompt alone, so no answer can be in them
            plain = model.base_model(torch.tensor([ids]), output_hidden_states=True)
        layers = [*plain.hidden_states[:-1], plain.last_hidden_state]
        assert states.shape[1] == len(layers) == model.config.num_hidden_layers + 1
        for found, layer in zip(states[row], layers, strict=True):
            pooled = layer[0, -1] if pooling == "head" else layer[0].mean(0)
            assert_close(found[: len(pooled)], pooled)


@pytest.mark.parametrize("pooling", ["head", "mean"])
@pytest.mark.parametrize("architecture", ["t5", "bart"])
def test_an_encoder_decoder_gives_the_logits_and_states_of_transformers(
    stages, tmp_path, architecture, pooling
):
    folder, model, tokenizer = language_model(tmp_path, architecture)
    assert not stages.check(folder, PAIRS, prompt=PAIR_PROMPT)["decoder"]
    _, predictions, states = stages.extract(folder, PAIRS, "all", pooling, prompt=PAIR_PROMPT)
    answer_ids = tokenizer(LABELS, add_special_tokens=False).input_ids
    start = torch.tensor([[model.config.decoder_start_token_id]])
    for row, (text, text_pair) in enumerate(PAIRS):
        ids = tokenizer(f"{text} So {text_pair}?").input_ids
        assert_close(
            predictions["logits"][row], [log_probability(model, ids, answer) for answer in answer_ids]
        )
        with torch.no_grad():
            plain = model(torch.tensor([ids]), decoder_input_ids=start, output_hidden_states=True)
        layers = plain.decoder_hidden_states if pooling == "head" else plain.encoder_hidden_states
        assert_close(states[row], torch.cat(layers).mean(1))


def test_the_last_layer_is_what_the_answer_is_read_from(stages, tmp_path):
    folder, model, tokenizer = language_model(tmp_path, template=CHAT)
    answers = {"n": "negative", "y": "positive"}
    _, predictions, states = stages.extract(folder, head=answers)
    assert states.shape == (len(WORDS), 1, 16)
    by_token = model.lm_head(torch.tensor(states[:, 0])).log_softmax(1).detach()
    assert_close(predictions["logits"].to_numpy(), by_token[:, tokenizer.convert_tokens_to_ids(["n", "y"])])
    _, without_states, _ = stages.extract(folder, layers="none", head=answers)
    assert without_states["logits"].equals(predictions["logits"])
    assert without_states["state_row"].is_null().all()


def test_in_bf16_the_answers_logits_are_not_rounded(stages, tmp_path, monkeypatch):
    bf16 = Hardware(torch.device("cpu"), torch.bfloat16)
    monkeypatch.setattr("shortcut_probe.pipeline.stages.prompting.detect_hardware", lambda precision: bf16)
    folder, model, tokenizer = language_model(tmp_path, template=CHAT)
    manifest, predictions, states = stages.extract(folder, head={"n": "negative", "y": "positive"})
    assert manifest["precision"] == "bf16"
    by_token = model.lm_head(torch.tensor(states[:, 0])).log_softmax(1).detach()
    assert_close(predictions["logits"].to_numpy(), by_token[:, tokenizer.convert_tokens_to_ids(["n", "y"])])


@pytest.mark.parametrize(
    ("prompt", "rows", "cut_rows", "counts"),
    [
        (
            PROMPT,
            [("abcdefgh", None), ("abcdefghijkl", None)],
            [("abcdefgh", None), ("abcdefghi", None)],
            [8, 9],
        ),
        (PAIR_PROMPT, [("abcd", "e"), ("a", "bcdef")], [("abcd", "e"), ("a", "bcde")], [8, 9]),
    ],
)
def test_only_the_texts_are_cut_and_only_cut_rows_reach_the_limit(
    stages, tmp_path, prompt, rows, cut_rows, counts
):
    folder, *_ = language_model(tmp_path)  # it has one token for each letter
    _, predictions, _ = stages.extract(folder, rows, prompt=prompt, max_length=9)
    _, expected, _ = stages.extract(folder, cut_rows, prompt=prompt)
    assert_close(predictions["logits"].to_numpy(), expected["logits"].to_numpy())
    assert predictions["tokens"].to_list() == counts


def test_a_real_model_answers_as_in_an_audit(stages):
    folder = download_model("HuggingFaceTB/SmolLM2-135M-Instruct", "main")
    prompt = "Review: {text}\nIs this review Positive or Negative? Answer in one word."
    rows = [("A dull, terrible film. I hated it.", None), ("A wonderful film. I loved it!", None)]
    answers = {"Negative": "negative", "Positive": "positive"}
    _, predictions, states = stages.extract(folder, rows, "all", prompt=prompt, head=answers)
    audited = open_predictor(folder, ModelOptions(prompt=prompt), Task(list(answers), ["text"]))
    assert_close(predictions["logits"].to_numpy(), audited.predict(rows).logits)
    hated, loved = np.diff(predictions["logits"].to_numpy())
    assert hated < loved
    assert states.shape == (2, 31, 576)


@given(st.permutations(NLI), st.integers(0, 3))
def test_each_label_has_its_answer_whatever_the_order_of_the_mapping(order, count):
    mapping = {f"is {label}": label.title() for label in order[:count]}
    expected = [(label, f"is {label}" if label in order[:count] else label) for label in NLI]
    assert list(answers_by_label(NLI, mapping).items()) == expected


def test_two_answers_serve_for_nli_only_if_every_set_has_two_labels(stages, tmp_path):
    folder, *_ = language_model(tmp_path)
    settings = {"labels": list(NLI), "head": {"no": "non-entailment", "yes": "entailment"}}
    stages.check(folder, may_merge=True, **settings)
    assert stages.extract(folder, **settings)[0]["labels"] == ["entailment", "non-entailment"]
    with pytest.raises(UserError, match="has two labels"):
        stages.check(folder, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": {"yes": "postive"}}, "labels: the answer 'yes' .* Did you mean 'positive'"),
        ({"head": {"yes": "positive", "good": "Positive"}}, "'yes' and 'good' both stand for 'positive'"),
        ({"head": {"negative": "positive"}}, "the label 'negative' has no answer"),
        ({"head": {"no": "negative", "not bad": "positive"}}, "could never win. Reword one with `labels`"),
        ({"prompt": "Is it good?"}, "^`prompt` must hold {text}"),
        ({"prompt": PAIR_PROMPT}, "`prompt` holds {text_pair}, but the rows have one text each"),
        ({"rows": PAIRS}, "`prompt` lacks {text_pair}"),
        ({"prompt": "x" * 1024 + "{text}"}, "^`prompt` leaves no room"),
        ({"prompt": "x" * 1000 + "{text}"}, "tokens.max_length is 64, .* at most 11 tokens beside"),
        ({"eval_length": 1024}, "tokens.eval_length is 1024"),
    ],
)
def test_a_bad_prompt_or_mapping_is_refused_by_its_key(stages, tiny_model, settings, message):
    with pytest.raises(UserError, match=message):
        stages.check(tiny_model("gpt2"), **settings)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "gemma3", "gpt_neox", "opt"])
def test_a_decoder_passes_the_check(stages, tmp_path, architecture):
    folder, model, _ = language_model(tmp_path, architecture)
    manifest = stages.check(folder)
    assert (manifest["architecture"], manifest["decoder"]) == (type(model).__name__, True)


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("bert", "in both directions.* Leave `prompt` out"),
        ("roberta", "in both directions.* Leave `prompt` out"),
        ("distilbert", "cannot be loaded as a language model.* leave `prompt` out"),
    ],
)
def test_an_encoder_is_refused(stages, tiny_model, architecture, message):
    with pytest.raises(UserError, match=message):
        stages.check(tiny_model(architecture))


def test_damaged_or_pickled_weights_are_refused(stages, tmp_path):
    folder, model, _ = language_model(tmp_path)
    model.lm_head.weight.data[0, 0] = torch.nan
    with pytest.raises(UserError, match=r"holds NaN or infinity, in lm_head\.weight"):
        stages.check(saved(folder, model))
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="`allow_pickle: true`"):
        stages.check(folder)


@pytest.mark.parametrize("template", [CHAT + "<think>", "U: {{ messages[0].content[:12] }}"])
def test_a_chat_template_that_hides_the_answer_or_the_text_is_refused(stages, tmp_path, template):
    folder, *_ = language_model(tmp_path, template=template)
    with pytest.raises(UserError, match=r"chat template .* Choose another model\.$"):
        stages.check(folder, prompt="{text}")


def built_in_cue(name):
    return {"name": name, "version": SHORTCUTS[name].version, "options": {}}


def test_a_cue_that_the_chat_template_hides_is_refused(stages, tmp_path):
    folder, *_ = language_model(tmp_path, template=CHAT)
    stages.check(folder, shortcut=built_in_cue("capitalization"))
    folder, *_ = language_model(tmp_path, template="U: {{ messages[0].content | lower }}")
    with pytest.raises(UserError, match="never see the capitalization cue"):
        stages.check(folder, shortcut=built_in_cue("capitalization"))


@pytest.mark.parametrize("cue", [{"regex": "!!!"}, {"cue": "closing:!!!", "edit": True}])
@pytest.mark.parametrize(("prompt", "text_count"), [(PROMPT, 1), (PAIR_PROMPT, 2)])
def test_a_cue_that_is_cut_off_is_refused(stages, tiny_model, cue, prompt, text_count):
    """The prompt takes none of the limit, and each text of a pair may have half of it."""
    texts = ["abcd " * 8 + "end" + " !!!" * (row % 4 < 2) for row in range(40)]
    rows = [(text, text if text_count == 2 else None) for text in texts]
    shortcut = {"name": "end", "version": 1, "options": cue | {"label": "positive"}}
    stages.check(tiny_model("gpt2"), rows, prompt=prompt, shortcut=shortcut, max_length=52 * text_count)
    with pytest.raises(UserError, match=r"end cue does not survive tokens\.max_length"):
        stages.check(tiny_model("gpt2"), rows, prompt=prompt, shortcut=shortcut, max_length=40 * text_count)


def test_a_config_with_a_prompt_trains_nothing_and_answers_as_an_audit(tmp_path, tiny_model):
    folder = tiny_model("llama")
    model = {"id": str(folder), "prompt": PROMPT, "labels": {"good": "positive", "bad": "negative"}}
    plan = run_in_process(small_config(folder, models=[model], results_dir=tmp_path), until="conflict")
    assert not plan.jobs("finetune")
    assert len(plan.jobs("conflict")) == 1
    options = ModelOptions(prompt=PROMPT, max_length=128)
    audited = open_predictor(folder, options, Task(["bad", "good"], ["text"]))
    extractions = plan.jobs("extract_pretrained")
    assert extractions
    for job in extractions:
        predictions = read_predictions(Path(job.folder))
        for (name,), stored in predictions.group_by("set"):
            texts = read_rows(job.input("dataset")).filter(set=name).select("text", "text_pair").rows()
            assert_close(stored["logits"].to_numpy(), audited.predict(texts).logits)
