"""A small fine-tuning run, made without the workflow."""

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
SCHEDULE = Schedule(2, 5, 2, learning_rate=3e-3, decay="linear", weight_decay=0.0, clip_norm=1.0)
TEXTS = [f"{('bad', 'good')[row % 2]} {'very ' * (row % 5)}{row}" for row in range(23)]


def open_model(folder, hardware=FP32, labels=("no", "yes"), max_length=128):
    tokenizer = load_tokenizer(folder)
    model = load_pretrained(folder, labels, tokenizer.pad_token_id, seed=0)
    return make_classifier(model, hardware, max_length), Tokenizing(
        tokenizer, max_length, "{text}\n{text_pair}" if is_decoder(model) else None
    )


def small_run(folder, work, hardware=FP32, **schedule):
    _, tokenize = open_model(folder)
    rows = np.arange(len(TEXTS))
    attributes = rows // 2 % 2
    pool = [(text.upper() if upper else text, None) for text, upper in zip(TEXTS, attributes, strict=True)]
    return Run(
        name="test",
        new_classifier=lambda: open_model(folder, hardware)[0],
        train=Examples(tokenize([(text, None) for text in TEXTS]), rows % 2, (rows + (rows > 17)) % 2),
        pools={"crossed": Examples(tokenize(pool), rows % 2, attributes, rows % 2)},
        schedule=replace(SCHEDULE, **schedule),
        seed=1,
        work=work,
    )


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def row_losses(logits, rows):
    return torch.nn.functional.cross_entropy(logits, torch.tensor(rows % 2), reduction="none")


def plain_loop(folder, run, loss=None, plan=None):
    """The oracle: padded batches through the stock model, with torch's plain AdamW."""
    classifier, tokenize = open_model(folder)
    model = classifier.model.train()
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    others = [weight for weight in model.parameters() if weight.ndim == 1]
    groups = [{"params": matrices}, {"params": others, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, run.schedule.learning_rate, weight_decay=run.schedule.weight_decay)
    steps = [np.concatenate(batches) for batches in plan or run.schedule.plan(len(TEXTS), run.seed)]
    schedule = get_linear_schedule_with_warmup(optimizer, 0, len(steps))
    for rows in steps:
        logits = model(
            **tokenize.tokenizer([TEXTS[row] for row in rows], padding=True, return_tensors="pt")
        ).logits
        (loss(logits, rows) if loss else row_losses(logits, rows).mean()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return classifier.eval()


def assert_same_model(first, second, run):
    # Not the weights: Adam turns the rounding noise of a weight with no true gradient into full steps.
    for a, b in zip(*(model.predict(run.train.tokens, "last") for model in (first, second)), strict=True):
        np.testing.assert_allclose(a, b, atol=5e-4)
