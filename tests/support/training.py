"""A small fine-tuning run that needs no workflow, and a plain training loop to check ours against."""

from dataclasses import replace

import numpy as np
import torch
from transformers import get_linear_schedule_with_warmup

from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.fast.classifier import make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.training.run import Examples, Run, Schedule

FP32 = Hardware(torch.device("cpu"), torch.float32)
# On TEXTS, this makes six optimiser steps. Each epoch ends with a step of one short batch.
SCHEDULE = Schedule(
    epochs=2,
    batch_size=5,
    accumulation=2,
    learning_rate=3e-3,
    decay="linear",
    weight_decay=0.0,
    clip_norm=1.0,
)
# The texts differ in length. A row's label is its index modulo 2.
TEXTS = [f"{('bad', 'good')[row % 2]} {'very ' * (row % 5)}{row}" for row in range(23)]


def open_model(folder, hardware=FP32, labels=("no", "yes"), max_length=128):
    """Return the classifier in a checkpoint's folder, and the function that tokenises pairs for it."""
    tokenizer = load_tokenizer(folder)
    model = load_pretrained(folder, labels, tokenizer.pad_token_id, seed=0)
    pair_template = "{text}\n{text_pair}" if is_decoder(model) else None
    return make_classifier(model, hardware, max_length), Tokenizing(tokenizer, max_length, pair_template)


def small_run(folder, work, hardware=FP32, **schedule):
    """Return a run on TEXTS. Keywords replace fields of SCHEDULE.

    A training row's cue equals its label, except in the last five rows. The pool is the same texts, in upper
    case or not whatever their label.
    """
    _, tokenize = open_model(folder)
    rows = np.arange(len(TEXTS))
    labels = rows % 2
    cues = np.where(rows > 17, 1 - labels, labels)
    is_upper = rows // 2 % 2
    pool = [(text.upper() if upper else text, None) for text, upper in zip(TEXTS, is_upper, strict=True)]
    return Run(
        name="test",
        new_classifier=lambda: open_model(folder, hardware)[0],
        train=Examples(tokenize([(text, None) for text in TEXTS]), labels, cues),
        pools={"crossed": Examples(tokenize(pool), labels, attributes=is_upper, concepts=labels)},
        schedule=replace(SCHEDULE, **schedule),
        seed=1,
        work=work,
    )


def weights_of(module):
    """Return all of a module's weights as one vector."""
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def row_losses(logits, rows):
    """Return the cross-entropy of each of these rows of TEXTS."""
    return torch.nn.functional.cross_entropy(logits, torch.tensor(rows % 2), reduction="none")


def plain_loop(folder, run, loss=None, plan=None):
    """Train as the oracle does: padded batches through the stock model, with torch's plain AdamW.

    `loss(logits, rows)` replaces a step's mean cross-entropy, and `plan` replaces the schedule's steps.
    """
    classifier, tokenize = open_model(folder)
    model = classifier.model.train()
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    others = [weight for weight in model.parameters() if weight.ndim == 1]
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, run.schedule.learning_rate, weight_decay=run.schedule.weight_decay)
    steps = [np.concatenate(batches) for batches in plan or run.schedule.plan(len(TEXTS), run.seed)]
    schedule = get_linear_schedule_with_warmup(optimizer, 0, len(steps))
    for rows in steps:
        batch = tokenize.tokenizer([TEXTS[row] for row in rows], padding=True, return_tensors="pt")
        logits = model(**batch).logits
        step_loss = loss(logits, rows) if loss else row_losses(logits, rows).mean()
        step_loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return classifier.eval()


def assert_same_model(first, second, run):
    """Assert that two classifiers give the same logits and last layer on the run's training rows.

    The weights are not compared, because Adam turns the rounding noise in a gradient of zero into full steps.
    """
    first_outputs = first.predict(run.train.tokens, "last")
    second_outputs = second.predict(run.train.tokens, "last")
    for actual, expected in zip(first_outputs, second_outputs, strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-4)
