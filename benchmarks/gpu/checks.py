"""Checking our code's results on the device against plain transformers on the CPU."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import torch
from torch.nn.functional import cross_entropy

from benchmarks.gpu.cases import GpuCase
from benchmarks.workloads import BATCH, MAX_LENGTH
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.hardware import Hardware
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method

COMPARED_ROWS = 8
TRAINING_STEPS = 4
INTERRUPTED_STEP = 3
# The largest relative error with which each check passes.
ERROR_LIMITS = {"logits": 1e-3, "gradients": 1e-3, "native_logits": 0.1, "resume": 0.05}


def relative_errors(case: GpuCase, hardware: Hardware) -> dict[str, float]:
    """Return the relative error of each check in ERROR_LIMITS.

    `logits` and `gradients` are computed in fp32, and `native_logits` in the device's usual precision. The
    model is cut to two layers and a small vocabulary, which run the same kernels.
    """
    case = replace(case, shape=replace(case.shape, layers=2, vocabulary=2000), rows=TRAINING_STEPS * BATCH)
    tokens = case.examples.tokens[:COMPARED_ROWS]
    labels = torch.tensor(case.examples.labels[:COMPARED_ROWS])
    plain = case.model(torch.device("cpu")).eval()
    ours = make_classifier(deepcopy(plain), replace(hardware, dtype=torch.float32), MAX_LENGTH)

    plain_logits = torch.cat([plain(input_ids=torch.tensor(example.ids[None])).logits for example in tokens])
    our_logits = ours(tokens).logits.cpu()
    cross_entropy(plain_logits, labels).backward()
    cross_entropy(our_logits, labels).backward()
    plain_gradients = _flatten(weight.grad for weight in plain.parameters())
    our_gradients = _flatten(weight.grad for weight in ours.model.parameters())
    ours.hardware = hardware
    native_logits, _ = ours.predict(tokens)
    return {
        "logits": _relative_error(our_logits, plain_logits),
        "gradients": _relative_error(our_gradients, plain_gradients),
        "native_logits": _relative_error(torch.tensor(native_logits), plain_logits),
        "resume": _resume_error(case, hardware),
    }


def _resume_error(case: GpuCase, hardware: Hardware) -> float:
    """Compare the change in the weights of a run that was interrupted and resumed with an unbroken run's.

    A GPU does not always add numbers in the same order, so the error need not be 0.
    """

    def interrupt(step: int, classifier: Classifier) -> None:
        if step == INTERRUPTED_STEP:
            raise InterruptedError

    interrupted_run = replace(case.run(hardware), save_every_seconds=0)
    with suppress(InterruptedError):
        train(Method(interrupted_run), interrupt)
    initial_weights = _flatten(case.model(hardware.device).parameters())
    resumed, _ = train(Method(interrupted_run))
    unbroken, _ = train(Method(case.run(hardware)))
    resumed_change = _flatten(resumed.model.parameters()) - initial_weights
    unbroken_change = _flatten(unbroken.model.parameters()) - initial_weights
    return _relative_error(resumed_change, unbroken_change)


def _flatten(tensors: Iterable[torch.Tensor | None]) -> torch.Tensor:
    """Join the tensors into one vector on the CPU. None, the gradient of an unused weight, is left out."""
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors if tensor is not None])


def _relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float(((actual - expected).norm() / expected.norm()).detach())
