"""The gradient of one optimiser step, however its rows are shared among passes and processes."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator

from shortcut_probe.errors import UserError
from shortcut_probe.models.fast.batching import within_budget
from shortcut_probe.models.fast.classifier import Classifier, Output
from shortcut_probe.training.method import Method


@dataclass(frozen=True)
class Gradients:
    accelerator: Accelerator
    classifier: Classifier
    prepared: torch.nn.Module  # the classifier, wrapped so that processes average their gradients
    method: Method

    def accumulate(self, step: int, batches: list[np.ndarray]) -> torch.Tensor:
        """Add the step's gradient to the weights'. Returns its task loss and penalty, as means over rows."""
        rows, accelerator, hardware = np.concatenate(batches), self.accelerator, self.classifier.hardware
        passes, weights = self._passes(rows), self.method.row_weights(rows)
        is_split = len(passes) > 1 or accelerator.num_processes > 1
        losses, penalty_gradient = (
            torch.zeros(len(rows) + 1, device=hardware.device),
            None,
        )  # each row's, and the penalty
        if is_split and self.method.layers != "none":
            penalty, penalty_gradient = self._penalty_gradient(step, batches, passes)
            losses[-1] = penalty / accelerator.num_processes

        # Every process must take part in the averaging, even in a last step that has no row for it.
        for number, places in enumerate(passes or [np.arange(1)], 1):
            with accelerator.no_sync(self.prepared) if number < len(passes) else nullcontext():
                logits, states = self._forward(self.prepared, step, rows, places)
                own, slots = self._row_losses(logits, rows[places]) * bool(passes), hardware.tensor(places)
                losses[slots] = own.detach()
                task = own @ weights[slots]
                if penalty_gradient is not None:
                    extra = (states * penalty_gradient[slots]).sum() * bool(passes)
                elif is_split:
                    extra = torch.zeros_like(task)
                else:
                    extra = self._penalty(states, batches)
                    losses[-1] += extra.detach()
                accelerator.backward((task + extra) / (len(rows) / accelerator.num_processes))
        losses = accelerator.reduce(losses, "sum")
        self.method.after_step(rows, losses[:-1])
        return torch.stack([losses[:-1] @ weights, losses[-1]]) / len(rows)

    def _passes(self, rows: np.ndarray) -> list[np.ndarray]:
        """This process's places among the step's rows, in runs that fit the token budget."""
        places = np.arange(len(rows))[self.accelerator.process_index :: self.accelerator.num_processes]
        lengths = [len(self.method.run.train.tokens[row]) for row in rows[places]]
        return [places[part] for part in within_budget(lengths, self.classifier.token_budget)]

    def _forward(self, model: torch.nn.Module, step: int, rows: np.ndarray, places: np.ndarray) -> Output:
        # Dropout depends on these alone, so a repeated pass, or a resumed run, draws the same.
        run = self.method.run
        torch.manual_seed(int(np.random.SeedSequence([run.seed, step, places[0]]).generate_state(1)[0]))
        return model([run.train.tokens[row] for row in rows[places]], self.method.layers)

    def _row_losses(self, logits: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        labels = self.classifier.hardware.tensor(self.method.run.train.labels[rows])
        losses = self.method.loss(logits, labels, rows)
        if losses.shape != labels.shape:
            raise UserError(
                f"`loss` must return one value for each of its {len(rows)} rows, but its result has the "
                f"shape {list(losses.shape)}. Take no mean: with torch's losses, pass reduction='none'."
            )
        return losses.float()

    def _penalty(self, states: torch.Tensor, batches: list[np.ndarray]) -> torch.Tensor:
        """Summed over rows. Each batch has its own."""
        parts = states.split([len(batch) for batch in batches])
        return torch.stack([len(part) * self.method.penalty(part) for part in parts]).sum()

    def _penalty_gradient(
        self, step: int, batches: list[np.ndarray], passes: list[np.ndarray]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """A penalty needs a whole batch's states at once.

        So read them first, and find its gradient on each.
        """
        rows, hardware = np.concatenate(batches), self.classifier.hardware
        with torch.no_grad():
            parts = [
                self._forward(self.classifier, step, rows, places).states
                for places in passes or [np.arange(1)]
            ]
            states = parts[0].new_zeros((len(rows), *parts[0].shape[1:]))
            for places, part in zip(passes, parts, strict=False):
                states[hardware.tensor(places)] = part
        states = self.accelerator.reduce(states, "sum").requires_grad_()
        penalty = self._penalty(states, batches) + 0 * states.sum()  # a batch may be too small for one
        return penalty.detach(), torch.autograd.grad(penalty, states)[0]
