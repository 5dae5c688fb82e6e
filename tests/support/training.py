"""A small fine-tuning run, made without the workflow."""

from dataclasses import replace

import numpy as np
import torch

from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.classifier import make_classifier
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
    return make_classifier(model, hardware, max_length), Tokenizing(tokenizer, is_decoder(model), max_length)


def small_run(folder, work, hardware=FP32, **schedule):
    _, tokenize = open_model(folder)
    rows = np.arange(len(TEXTS))
    attributes = rows // 2 % 2
    pool = [(text.upper() if upper else text, None) for text, upper in zip(TEXTS, attributes, strict=True)]
    return Run(
        name="test",
        new_classifier=lambda: open_model(folder, hardware)[0],
        train=Examples(tokenize([(text, None) for text in TEXTS]), rows % 2),
        pools={"crossed": Examples(tokenize(pool), rows % 2, attributes, rows % 2)},
        schedule=replace(SCHEDULE, **schedule),
        seed=1,
        work=work,
    )


def weights_of(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])
