"""Each kind of transformers model gives the audit what plain transformers gives, one row at a time."""

import numpy as np
import peft
import pytest
import torch
import transformers as tf
from support.classifiers import ARCHITECTURES, plain_logits, randomised, saved, tiny_classifier
from support.texts import noise

from shortcut_probe.errors import UserError
from shortcut_probe.models.adapters import base_folder
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task

WORDS = [*noise(6)["text"], "abc def", "ghi jkl", "A"]
TEXTS = [(text, None) for text in WORDS]
PAIRS = list(zip(WORDS, reversed(WORDS), strict=True))


def predictor_for(model, labels=("c0", "c1"), **options):
    return open_predictor(model, ModelOptions(**options), Task(labels, ["text"]))


def assert_close(found, expected):
    """Compare two arrays [texts, ...], and check that the expected rows differ, so that the texts matter."""
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def from_folder(folder):
    """Return the model and the tokenizer as plain transformers loads them."""
    model = tf.AutoModelForSequenceClassification.from_pretrained(folder)
    return model, tf.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_states_and_a_new_head_are_those_of_plain_transformers(architecture, tmp_path):
    folder = saved(tmp_path / "model", *tiny_classifier(architecture))
    predictor = predictor_for(folder, max_length=24)
    for texts in (PAIRS, TEXTS):
        found = predictor.predict(texts)
        assert_close(found.logits, plain_logits(*from_folder(folder), texts, 24))
    assert 0 < found.truncated.sum() < len(TEXTS)
    assert predictor.with_all_layers().predict(TEXTS).states.shape[1] >= 3

    weights = np.random.default_rng(0).normal(size=(2, found.head_features.shape[1]))
    bias = np.array([0.5, -1]) * predictor.has_bias
    predictor.save_with_head(weights, bias, tmp_path / "new")
    assert_close(
        found.head_features @ weights.T + bias, plain_logits(*from_folder(tmp_path / "new"), TEXTS, 24)
    )


def test_the_pad_id_and_truncation_side_are_the_checkpoints(tmp_path):
    model, tokenizer = tiny_classifier("llama", pad_token_id=7)
    tokenizer.truncation_side = "left"
    tokenizer.init_kwargs["truncation_side"] = "left"  # so that it is saved
    texts = [(f"{text}<end>", None) for text in WORDS]
    found = predictor_for(saved(tmp_path, model, tokenizer), max_length=20).predict(texts).logits
    assert_close(found, plain_logits(model, tokenizer, texts, 20))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_pair_template_comes_from_the_config_or_a_flag(is_recorded, tmp_path):
    template = "{text} | {text_pair}"
    model, tokenizer = tiny_classifier("llama", **({"pair_template": template} if is_recorded else {}))
    predictor = predictor_for(
        saved(tmp_path, model, tokenizer), pair_template=None if is_recorded else template
    )
    assert_close(
        predictor.predict(PAIRS).logits, plain_logits(model, tokenizer, [[f"{a} | {b}"] for a, b in PAIRS])
    )


@pytest.mark.parametrize("place", ["apart", "beside", "memory"])
def test_an_adapter_is_applied_as_peft_applies_it(place, tmp_path):
    base = saved(tmp_path / "base", *tiny_classifier("bert"))
    model, tokenizer = from_folder(base)
    before = plain_logits(model, tokenizer, TEXTS)
    model = randomised(peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS")), "default")
    folder = saved(base if place == "beside" else tmp_path / "adapter", model)
    predictor = predictor_for((model, tokenizer) if place == "memory" else folder)
    found = predictor.predict(TEXTS)
    assert_close(found.logits, plain_logits(model, tokenizer, TEXTS))
    assert np.abs(found.logits - before).max() > 0.1

    predictor.save_with_head(np.eye(2, 16), np.zeros(2), tmp_path / "new")
    assert_close(found.head_features[:, :2], plain_logits(*from_folder(tmp_path / "new"), TEXTS))


def test_one_logit_and_one_label_of_many_are_a_choice_at_zero():
    single = tiny_classifier("bert", ["LABEL_0"])
    many = tiny_classifier("bert", ["rude", "spam", "kind"], problem_type="multi_label_classification")
    for parts, output, options in ((single, 0, {}), (many, 1, {"target": "spam"})):
        predictor = predictor_for(parts, ["not spam", "spam"], **options)
        assert predictor.labels == ["not spam", "spam"]
        assert_close(np.diff(predictor.predict(TEXTS).logits)[:, 0], plain_logits(*parts, TEXTS)[:, output])
    with pytest.raises(UserError, match=r"multi-label.*--target.*kind, rude, spam"):
        predictor_for(many)
    with pytest.raises(UserError, match="which one a high logit means"):
        predictor_for(single, ["cat", "dog"])


def test_a_checkpoint_without_a_tokenizer_is_refused_until_one_is_named(tmp_path):
    model, tokenizer = tiny_classifier("deberta_v3")
    with pytest.raises(UserError, match="--tokenizer"):
        predictor_for(saved(tmp_path / "model", model))
    predictor = predictor_for(tmp_path / "model", tokenizer=saved(tmp_path / "tokenizer", tokenizer))
    assert_close(predictor.predict(TEXTS).logits, plain_logits(model, tokenizer, TEXTS))


@pytest.mark.parametrize("is_chat", [True, False])
def test_a_prompted_model_scores_every_token_of_each_label(is_chat):
    model, tokenizer = tiny_classifier("llama", kind=tf.AutoModelForCausalLM)
    tokenizer.chat_template = "U: {{ messages[0].content }}\nA:" if is_chat else None
    labels = ["no", "yes", "yet"]

    def log_probability(text, label):
        prompt = f"U: {text} Good?\nA:" if is_chat else f"<start>{text} Good?"
        start = tokenizer(prompt, add_special_tokens=False).input_ids
        answer = tokenizer(label if is_chat else f" {label}", add_special_tokens=False).input_ids
        targets = [-100] * len(start) + answer  # the loss is the mean over the answer's tokens alone
        loss = model(torch.tensor([start + answer]), labels=torch.tensor([targets])).loss
        return -loss.item() * len(answer)

    found = predictor_for((model, tokenizer), labels, prompt="{text} Good?").predict(TEXTS).logits
    assert_close(found, [[log_probability(text, label) for label in labels] for text in WORDS])
    with pytest.raises(UserError, match="Give it a --prompt"):
        predictor_for((model, tokenizer))


def test_zero_shot_gives_the_scores_of_the_transformers_pipeline():
    model, tokenizer = tiny_classifier("bart", ["contradiction", "neutral", "entailment"])
    model.config.label2id = {name: index for index, name in model.config.id2label.items()}
    pipeline = tf.pipeline("zero-shot-classification", model, tokenizer=tokenizer)
    labels = ["art", "law", "sport"]
    expected = [dict(zip(row["labels"], row["scores"], strict=True)) for row in pipeline(WORDS, labels)]
    found = torch.tensor(predictor_for(pipeline, labels).predict(TEXTS).logits).softmax(1)
    assert_close(found, [[row[label] for label in labels] for row in expected])


def test_a_loaded_model_is_left_as_it_was():
    model, tokenizer = tiny_classifier("gpt2")
    predictor_for((model.train(), tokenizer)).predict(TEXTS)
    assert (model.training, model.config.pad_token_id, tokenizer.pad_token) == (True, None, None)


def test_by_default_a_text_is_read_as_far_as_the_model_reads_it(tmp_path):
    folder = saved(tmp_path, *tiny_classifier("bert", max_position_embeddings=512))
    texts = [("a " * 300 + text, None) for text in WORDS]
    found = predictor_for(folder).predict(texts).logits
    np.testing.assert_allclose(found, plain_logits(*from_folder(folder), texts, 512), atol=1e-5)
    assert np.abs(found - plain_logits(*from_folder(folder), texts, 256)).max() > 1e-3


@pytest.mark.parametrize("kind", ["tuned prompt", "added token"])
def test_other_adapters_load_as_auto_peft_model_loads_them(kind, tmp_path):
    model, tokenizer = from_folder(saved(tmp_path / "base", *tiny_classifier("bert")))
    config = peft.PromptTuningConfig(task_type="SEQ_CLS", num_virtual_tokens=4)
    if kind == "added token":
        tokenizer.add_tokens(["abc"])
        model.resize_token_embeddings(len(tokenizer))
        config = peft.LoraConfig(task_type="SEQ_CLS")
    adapter = saved(tmp_path / "adapter", randomised(peft.get_peft_model(model, config), "lora"), tokenizer)
    expected = peft.AutoPeftModelForSequenceClassification.from_pretrained(adapter).eval()
    assert_close(
        predictor_for(adapter, max_length=24).predict(TEXTS).logits,
        plain_logits(expected, tokenizer, TEXTS, 24),
    )


def test_an_adapters_base_is_fetched_at_its_revision(tmp_path, monkeypatch):
    (tmp_path / "adapter_config.json").write_text(
        '{"base_model_name_or_path": "acme/base", "revision": "v2"}'
    )
    monkeypatch.setattr("shortcut_probe.models.checkpoints.download_model", lambda *asked: asked)
    assert base_folder(tmp_path) == ("acme/base", "v2")


def test_a_label_is_never_scored_inside_a_reasoning_block():
    model, tokenizer = tiny_classifier("llama", kind=tf.AutoModelForCausalLM)
    tokenizer.chat_template = (
        "{{ messages[0].content }} a:<think>{% if enable_thinking is false %}</think>{% endif %}"
    )
    predictor = predictor_for((model, tokenizer), prompt="{text}")
    assert tokenizer.decode(predictor.prompt_ids("b", None)).endswith("</think>")
    tokenizer.chat_template = "{{ messages[0].content }} a:<think>\n"
    with pytest.raises(UserError, match="opens a reasoning block"):
        predictor_for((model, tokenizer), prompt="{text}?")
