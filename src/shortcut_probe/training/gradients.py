"""Computing the gradient of one optimiser step, for the training loop.

A step's rows are divided among the processes, and each process cuts its share into *passes* (micro-batches)
that fit in memory. These ignore the borders of the step's batches. However the rows are divided, the result
is the gradient of the same loss. A *position* is an index into the rows of the step.
"""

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
class GradientAccumulator:
    """Runs the forward and backward passes of a step, with the losses that the method defines."""

    accelerator: Accelerator
    classifier: Classifier
    distributed: torch.nn.Module  # the classifier, wrapped so that processes average their gradients
    method: Method

    def accumulate(self, step: int, batches: list[np.ndarray]) -> torch.Tensor:
        """Add the step's gradient to each weight's `grad`, and tell the method the rows' losses.

        Return the weighted task loss and the penalty, each as a mean over the step's rows.
        """
        accelerator = self.accelerator
        hardware = self.classifier.hardware
        rows = np.concatenate(batches)
        passes = self._passes(rows)
        row_weights = self.method.row_weights(rows)
        is_split = len(passes) > 1 or accelerator.num_processes > 1
        # Each row's loss and then the penalty, in one tensor so that one call sums them over the processes.
        losses = torch.zeros(len(rows) + 1, device=hardware.device)
        state_gradients = None
        if is_split and self.method.layers != "none":
            penalty, state_gradients = self._split_penalty(step, batches, passes)
            losses[-1] = penalty / accelerator.num_processes

        for number, positions in enumerate(passes, 1):
            # The processes average their gradients only once, in their last pass.
            with accelerator.no_sync(self.distributed) if number < len(passes) else nullcontext():
                logits, states = self._forward(self.distributed, step, rows, positions)
                row_losses = self._row_losses(logits, rows[positions])
                index = hardware.tensor(positions)
                loss = row_losses @ row_weights[index]
                if not is_split:
                    penalty = self._summed_penalty(states, batches)
                    losses[-1] += penalty.detach()
                    loss = loss + penalty
                elif state_gradients is not None:
                    # By the chain rule, this term has the penalty's gradient through these rows.
                    loss = loss + (states * state_gradients[index]).sum()
                if self._has_rows(rows):
                    losses[index] = row_losses.detach()
                else:
                    loss = 0 * loss
                accelerator.backward(loss / (len(rows) / accelerator.num_processes))
        losses = accelerator.reduce(losses, "sum")
        self.method.after_step(rows, losses[:-1])
        return torch.stack([losses[:-1] @ row_weights, losses[-1]]) / len(rows)

    def _has_rows(self, rows: np.ndarray) -> bool:
        """Return whether this process gets a row. An epoch's last step may have fewer rows than processes."""
        return self.accelerator.process_index < len(rows)

    def _passes(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the positions of this process's rows, cut into passes that fit the token budget.

        Every process must take part in averaging the gradients. So one that has no rows gets a dummy pass
        over the first row, whose results the caller must discard.
        """
        if not self._has_rows(rows):
            return [np.arange(1)]
        positions = np.arange(self.accelerator.process_index, len(rows), self.accelerator.num_processes)
        lengths = [len(self.method.run.train.tokens[row]) for row in rows[positions]]
        return [positions[part] for part in within_budget(lengths, self.classifier.token_budget)]

    def _forward(self, model: torch.nn.Module, step: int, rows: np.ndarray, positions: np.ndarray) -> Output:
        """Run one pass, seeded so that a repeat of it, or a run that has resumed, draws the same dropout."""
        run = self.method.run
        (seed,) = np.random.SeedSequence([run.seed, step, positions[0]]).generate_state(1)
        torch.manual_seed(int(seed))
        return model([run.train.tokens[row] for row in rows[positions]], self.method.layers)

    def _row_losses(self, logits: torch.Tensor, rows: np.ndarray) -> torch.Tensor:
        """Return the method's loss for each row, and refuse a user's method that returns another shape."""
        labels = self.classifier.hardware.tensor(self.method.run.train.labels[rows])
        losses = self.method.loss(logits, labels, rows)
        if losses.shape != labels.shape:
            raise UserError(
                f"`loss` must return one value for each of its {len(rows)} rows, but its result has the "
                f"shape {list(losses.shape)}. Take no mean: with torch's losses, pass reduction='none'."
            )
        return losses.float()

    def _summed_penalty(self, states: torch.Tensor, batches: list[np.ndarray]) -> torch.Tensor:
        """Return the sum of each batch's penalty times its size, given the states of all the step's rows."""
        batch_states = states.split([len(batch) for batch in batches])
        return torch.stack([len(part) * self.method.penalty(part) for part in batch_states]).sum()

    def _split_penalty(
        self, step: int, batches: list[np.ndarray], passes: list[np.ndarray]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return a split step's summed penalty, and its gradient on the states [rows, layers, features].

        A penalty needs the states of a whole batch at once, which no single pass has. So all states are first
        computed without a graph and gathered from the processes. The real passes then carry this gradient
        back to the weights.
        """
        rows = np.concatenate(batches)
        with torch.no_grad():
            parts = [self._forward(self.classifier, step, rows, positions).states for positions in passes]
            states = parts[0].new_zeros((len(rows), *parts[0].shape[1:]))
            if self._has_rows(rows):
                for positions, part in zip(passes, parts, strict=True):
                    states[self.classifier.hardware.tensor(positions)] = part
        states = self.accelerator.reduce(states, "sum").requires_grad_()
        # The penalty of a tiny batch may be a constant. The second term gives autograd a path even then.
        penalty = self._summed_penalty(states, batches) + 0 * states.sum()
        return penalty.detach(), torch.autograd.grad(penalty, states)[0]
