"""Our path on the device, against plain transformers on the CPU. Each figure is a relative error."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import torch
from torch.nn.functional import cross_entropy

from benchmarks.gpu.shapes import BATCH, MAX_LENGTH, Shape
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

ROWS = 8
LIMITS = {"logits": 1e-3, "gradients": 1e-3, "native_logits": 0.1, "resume": 0.05}


def errors(shape: Shape, hardware: Hardware) -> dict[str, float]:
    """On two layers and a small vocabulary, which run the same kernels."""
    shape = replace(shape, size=replace(shape.size, layers=2, vocabulary=2000), rows=4 * BATCH)
    plain, tokens = shape.model(torch.device("cpu")).eval(), shape.examples.tokens[:ROWS]
    ours = make_classifier(deepcopy(plain), replace(hardware, dtype=torch.float32), MAX_LENGTH)
    expected = torch.cat([plain(input_ids=torch.tensor(example.ids[None])).logits for example in tokens])
    found = ours(tokens).logits.cpu()
    for logits in (expected, found):
        cross_entropy(logits, torch.tensor(shape.examples.labels[:ROWS])).backward()
    gradients = (_flat([weight.grad for weight in model.parameters()]) for model in (ours.model, plain))
    ours.hardware = hardware
    return {
        "logits": _error(found, expected),
        "gradients": _error(*gradients),
        "native_logits": _error(torch.tensor(ours.predict(tokens)[0]), expected),
        "resume": _resume_error(shape, hardware),
    }


def _resume_error(shape: Shape, hardware: Hardware) -> float:
    """Of the change in the weights. A GPU does not add up in one order, so it need not be 0."""

    def stop(step: int, classifier: Classifier) -> None:
        if step == 3:
            raise InterruptedError

    broken = replace(shape.run(hardware), save_every_seconds=0)
    with suppress(InterruptedError):
        train(Method(broken), stop)
    start = _flat([*shape.model(hardware.device).parameters()])
    return _error(
        *(_flat([*train(Method(run))[0].model.parameters()]) - start for run in (broken, shape.run(hardware)))
    )


def _flat(tensors: list[torch.Tensor | None]) -> torch.Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors if tensor is not None])


def _error(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float(((found - expected).norm() / expected.norm()).detach())
