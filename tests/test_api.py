"""The public probes, `cdre` and `linear_separability`, and `CdreCallback` in transformers' Trainer."""

import numpy as np
import peft
import pytest
import torch
import transformers
from support.classifiers import tiny_classifier
from support.training import TEXTS, open_model

import shortcut_probe

RNG = np.random.default_rng(0)
STATES = RNG.normal(size=(400, 6))
# The directions of the concept and of the shortcut are 45 degrees apart.
CONCEPT = STATES[:, 0] > 0
SHORTCUT = STATES[:, 0] + STATES[:, 1] > 0
# A concept and a shortcut for each of the 23 TEXTS, balanced over their four combinations.
TARGETS = (np.arange(23) % 2, np.arange(23) // 2 % 2)
ROWS = [{"input_ids": [2, 5 + row, 3], "attention_mask": [1] * 3, "labels": row % 2} for row in range(8)]


@pytest.mark.parametrize(
    "form", [np.array, np.ndarray.tolist, lambda x: torch.tensor(x, requires_grad=True).bfloat16()]
)
def test_any_array_and_any_labels_will_do(form):
    names = np.where(CONCEPT, "yes", "no").tolist()
    result = shortcut_probe.cdre(form(STATES), names, torch.tensor(SHORTCUT))
    assert result.value == pytest.approx(np.cos(np.pi / 4), abs=0.06)
    assert result.null.shape == (20,)
    separability = shortcut_probe.linear_separability(form(STATES), names)
    assert min(separability.cross_validated, separability.in_sample) > 0.97
    assert max(separability.cross_validated_control, separability.in_sample_control) < 0.6


def test_whole_number_states_are_not_rounded():
    assert shortcut_probe.linear_separability(CONCEPT[:, None].astype(int), CONCEPT).cross_validated == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((STATES[None], CONCEPT, SHORTCUT), "Pool over tokens"),
        ((STATES, CONCEPT[1:], SHORTCUT), "one value for each of the 400 rows"),
        ((STATES, np.arange(400) % 3, SHORTCUT), "concept has 3 distinct values"),
        ((STATES, CONCEPT, CONCEPT), "Use a balanced set"),
        ((STATES, np.where(CONCEPT, 1, np.nan), SHORTCUT), "missing values"),
        ((STATES * np.nan, CONCEPT, SHORTCUT), "NaN"),
    ],
)
def test_wrong_arrays_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        shortcut_probe.cdre(*arguments)


@pytest.mark.parametrize("forwards", [False, True])
def test_the_callback_logs_cdre_and_leaves_training_as_it_was(tiny_model, tmp_path, forwards):
    concept, shortcut = TARGETS
    texts = [text.upper() if upper else text for text, upper in zip(TEXTS, shortcut, strict=True)]

    def trained(watch):
        """Train with or without the callback, and return the log and the final model's last states."""
        classifier, tokenize = open_model(tiny_model("gpt2", resid_pdrop=0.2))
        rows = [tokenize.tokenizer(text) | {"labels": row % 2} for row, text in enumerate(TEXTS)]
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=5, logging_steps=1, learning_rate=1e-2, use_cpu=True, save_strategy="no"
        )
        trainer = transformers.Trainer(
            classifier.model, arguments, train_dataset=rows, processing_class=tokenize.tokenizer
        )
        if watch:
            log = trainer.log if forwards else None
            trainer.add_callback(shortcut_probe.CdreCallback(texts, concept, shortcut, every=2, log=log))
        trainer.train()
        tokens = tokenize([(text, None) for text in texts])
        states = classifier.predict(tokens, "last")[1]
        return trainer.state.log_history, states[:, 0]

    def losses(log):
        return [entry["loss"] for entry in log if "loss" in entry]

    plain, _ = trained(watch=False)
    watched, states = trained(watch=True)
    assert losses(watched) == losses(plain)
    logged = {entry["step"]: entry["cdre"] for entry in watched if "cdre" in entry}
    assert list(logged) == [0, 2, 4, 5]
    assert logged[5] == pytest.approx(shortcut_probe.cdre(states, concept, shortcut).value, abs=2e-3)


def test_rows_may_be_a_list_of_tensors_but_layers_may_not():
    rows = list(torch.tensor(STATES, requires_grad=True).bfloat16())
    stacked = torch.stack(rows)
    assert (
        shortcut_probe.cdre(rows, CONCEPT, SHORTCUT).value
        == shortcut_probe.cdre(stacked, CONCEPT, SHORTCUT).value
    )
    with pytest.raises(ValueError, match="Choose one layer"):
        shortcut_probe.linear_separability((stacked[:, None],) * 3, CONCEPT)


class Wrapper(torch.nn.Module):
    """A model that is a plain torch module, and returns its hidden states in a dict."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids, attention_mask, labels=None, **others):
        others.pop("num_items_in_batch", None)
        return dict(self.inner(input_ids, attention_mask, labels=labels, output_hidden_states=True, **others))


class StopAtSix(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = state.global_step == 6


@pytest.mark.parametrize("kind", ["module", "bart"])
def test_the_callback_follows_any_model_to_an_early_stop_and_leaves_the_tokenizer_alone(kind, tmp_path):
    model, tokenizer = tiny_classifier("bert" if kind == "module" else kind)
    arguments = transformers.TrainingArguments(tmp_path, max_steps=20, use_cpu=True, save_strategy="no")
    callback = shortcut_probe.CdreCallback(TEXTS, *TARGETS, every=4, tokenizer=tokenizer)
    before = tokenizer.backend_tokenizer.to_str()
    model = Wrapper(model) if kind == "module" else model
    transformers.Trainer(model, arguments, train_dataset=ROWS, callbacks=[callback, StopAtSix()]).train()
    assert [entry["step"] for entry in callback.history] == [0, 4, 6]
    assert tokenizer.backend_tokenizer.to_str() == before


@pytest.mark.parametrize("kind", [peft.PromptTuningConfig, peft.PromptEncoderConfig])
def test_the_callback_leaves_out_the_virtual_tokens_of_a_tuned_prompt(kind, tmp_path):
    model, tokenizer = tiny_classifier("bert")
    model = peft.get_peft_model(model, kind(task_type="SEQ_CLS", num_virtual_tokens=5))
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, use_cpu=True, save_strategy="no")
    callback = shortcut_probe.CdreCallback(TEXTS, *TARGETS, tokenizer=tokenizer)
    transformers.Trainer(model, arguments, train_dataset=ROWS, callbacks=[callback]).train()

    states = []
    for text in TEXTS:
        output = model.eval()(**tokenizer(text, return_tensors="pt"), output_hidden_states=True)
        states.append(output.hidden_states[-1][0, 5:].mean(0))
    assert callback.history[-1]["cdre"] == pytest.approx(
        shortcut_probe.cdre(states, *TARGETS).value, abs=2e-3
    )


@pytest.mark.parametrize("forwards", [False, True])
def test_a_resumed_run_logs_each_step_once(forwards, tmp_path):
    def new_trainer():
        model, tokenizer = tiny_classifier("bert")
        arguments = transformers.TrainingArguments(tmp_path, max_steps=4, use_cpu=True, save_steps=2)
        trainer = transformers.Trainer(model, arguments, train_dataset=ROWS)
        log = trainer.log if forwards else None
        callback = shortcut_probe.CdreCallback(TEXTS, *TARGETS, every=2, tokenizer=tokenizer, log=log)
        trainer.add_callback(callback)
        return trainer, callback

    first, first_callback = new_trainer()
    first.train()
    unbroken = list(first_callback.history)
    for trainer, callback in ((first, first_callback), new_trainer()):
        trainer.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
        assert [entry["step"] for entry in trainer.state.log_history if "cdre" in entry] == [0, 2, 4]
        assert callback.history == [pytest.approx(entry, abs=1e-3) for entry in unbroken]
