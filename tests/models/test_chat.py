"""A model gets its texts inside its chat template, as plain transformers puts them there."""

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from support.classifiers import plain_logits, saved, tiny_classifier
from support.texts import noise

from shortcut_probe.errors import UserError
from shortcut_probe.models.caching import CachedPredictor
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.opening import open_predictor
from shortcut_probe.models.options import ModelOptions, Task
from shortcut_probe.repairing.steps.trainable import trainable_base, trainable_copy

TEXTS = noise(8)["text"].to_list()
ROWS = [(text, None) for text in TEXTS]
TEMPLATE = (
    "<start>{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}"
)
# This template reads a message as a list of typed parts, as those of multimodal models do.
AS_PARTS = "u:{% for part in messages[0].content %}{{ part.text }}{% endfor %}!"


def predictor_for(model, tables=None, **options):
    return open_predictor(model, ModelOptions(**options), Task(["c0", "c1"], ["text"], tables=tables or {}))


def chat_model(template=TEMPLATE, **config):
    """Return a tiny Llama and its tokenizer, which has this chat template."""
    model, tokenizer = tiny_classifier("llama", **config)
    tokenizer.chat_template = template
    return model, tokenizer


def chat_logits(form, model, tokenizer, rows):
    """Return the logits that plain transformers gives for the rows in this chat form, one row at a time."""
    if form == "off":
        return plain_logits(model, tokenizer, rows)
    logits = []
    for text, reply in rows:
        chat = [{"role": "user", "content": text}]
        if reply:
            chat.append({"role": "assistant", "content": reply})
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=form == "generation", return_tensors="pt"
        )
        with torch.no_grad():
            logits.append(model(**inputs).logits)
    return np.vstack(logits)


@pytest.mark.parametrize("prompt", ["{text}", "{text}?", "Is it good: {text}"])
def test_a_template_that_reads_typed_parts_gets_the_prompt(prompt):
    def logits(template):
        parts = chat_model(template, kind=tf.AutoModelForCausalLM)
        return predictor_for(parts, prompt=prompt).predict(ROWS).logits

    expected = logits("u:{{ messages[0].content }}!")
    assert np.ptp(expected, axis=0).max() > 1e-3
    np.testing.assert_array_equal(logits(AS_PARTS), expected)


@pytest.mark.parametrize(
    "template", ["u:{{ message }}!", "u:{{ messages[0].content[:12] }}!", "{{ raise_exception('No.') }}"]
)
def test_a_template_that_loses_the_text_is_refused(template):
    language_model = chat_model(template, kind=tf.AutoModelForCausalLM)
    with pytest.raises(UserError, match=r"chat template (leaves out|failed)"):
        predictor_for(language_model, prompt="{text}").predict(ROWS)
    with pytest.raises(UserError, match=r"chat template (leaves out|failed)"):
        predictor_for(chat_model(template), chat_template="on").predict(ROWS)


@pytest.mark.parametrize("form", ["off", "on", "generation"])
def test_a_classifier_is_run_and_saved_in_the_form_that_is_named(form, tmp_path):
    parts = chat_model()
    predictor = predictor_for(parts, chat_template=form)
    for rows in (ROWS, list(zip(TEXTS, reversed(TEXTS), strict=True))):
        np.testing.assert_allclose(predictor.predict(rows).logits, chat_logits(form, *parts, rows), atol=1e-4)
    predictor.save_with_head(parts[0].score.weight.detach().numpy(), np.zeros(2), tmp_path)
    np.testing.assert_allclose(
        predictor_for(tmp_path).predict(ROWS).logits, chat_logits(form, *parts, ROWS), atol=1e-4
    )


def test_each_form_has_its_own_stored_answers():
    parts = chat_model()
    forms = ["off", "on", "generation"]
    models = [CachedPredictor(predictor_for(parts, chat_template=form)) for form in forms]
    assert len({model.fingerprints[0] for model in models}) == 3


@pytest.mark.parametrize("form", ["off", "on", "generation"])
def test_by_default_the_rows_show_which_form_the_model_knows(form):
    model, tokenizer = chat_model()
    rows = [(text[:12], None) for text in noise(60)["text"]]
    # The labels are the model's own answers in that form, with its head turned so that they are even.
    features = predictor_for((model, tokenizer), chat_template=form).predict(rows).head_features
    mean = features.mean(0)
    direction = np.linalg.svd(features - mean)[2][0]
    direction -= mean * (direction @ mean) / (mean @ mean)
    model.score.weight.data = torch.tensor(np.stack([direction, -direction]))
    expected = chat_logits(form, model, tokenizer, rows)
    table = pl.DataFrame(rows, {"text": str, "text_pair": str}, orient="row")
    table = table.with_columns(label=pl.Series([f"c{best}" for best in expected.argmax(1)]))

    predictor = CachedPredictor(predictor_for((model, tokenizer), {"data": table}))
    np.testing.assert_allclose(predictor.predict(rows).logits, expected, atol=1e-4)
    (note,) = predictor.notes()
    assert f"run with --chat-template {form}." in note
    assert f"100% with {form}" in note


def test_a_long_text_is_cut_and_the_template_stays_whole():
    parts = chat_model()
    found = predictor_for(parts, chat_template="generation", max_length=16).predict(
        [("abcdefghijklmnop", None)]
    )
    np.testing.assert_allclose(
        found.logits, chat_logits("generation", *parts, [("abcdefghij", None)]), atol=1e-4
    )
    assert found.truncated.all()


@pytest.mark.parametrize("start", ["own", "base"])
def test_a_repair_trains_on_what_its_saved_model_is_scored_on(start, tmp_path):
    """The template ends with the token that the new model pads with."""
    predictor = predictor_for(chat_model(), chat_template="on")
    trainable = trainable_copy(predictor)
    if start == "base":
        base = saved(tmp_path / "base", *chat_model())
        trainable = trainable_base(str(base), predictor, ["c0", "c1"], ModelOptions())
    model = trainable.new_model()
    trained_on, _ = make_classifier(model, detect_hardware("fp32"), 128).predict(trainable.tokens(ROWS))
    trainable.save(model, tmp_path / "new")
    expected = chat_logits("on", model, trainable.tokenizing.tokenizer, ROWS)
    np.testing.assert_allclose(trained_on, expected, atol=1e-4)
    np.testing.assert_allclose(predictor_for(tmp_path / "new").predict(ROWS).logits, expected, atol=1e-4)


def test_a_base_without_a_chat_template_is_refused(tiny_model):
    predictor = predictor_for(chat_model(), chat_template="on")
    with pytest.raises(UserError, match=r"--base .*this tokenizer has none"):
        trainable_base(str(tiny_model("gpt2")), predictor, ["c0", "c1"], ModelOptions())
