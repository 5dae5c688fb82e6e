"""The fine-tuning loop that every method runs on, with its log of losses and its means to resume.

A run that is interrupted and resumed on a CPU ends with the same weights as one that is not. The loop can run
in several processes, of which only the main one saves, logs and reports.
"""

import logging
import math
import pickle
import time
from collections.abc import Callable

import torch
from accelerate import Accelerator
from accelerate.utils import send_to_device

from shortcut_probe.errors import UserError
from shortcut_probe.files import atomic
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.progress import progress_bar
from shortcut_probe.training.gradients import GradientAccumulator
from shortcut_probe.training.lora import has_adapters, lora_adapters
from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Diverged, Schedule, Tracker
from shortcut_probe.training.trainable import only_used_embeddings

LOSS_COLUMNS = ("task_loss", "penalty", "gradient_norm")
LossHistory = list[list[float]]  # the values of LOSS_COLUMNS for each step so far
STEPS_BETWEEN_READS = 10  # at most this many steps pass before their losses are read from the device

logger = logging.getLogger(__name__)


def train(
    method: Method, on_step: Callable[[int, Classifier], None] = lambda step, classifier: None
) -> tuple[Classifier, LossHistory]:
    """Fine-tune the model of `method.run`, and return it with the losses of every step.

    If the run's work folder holds a saved state, training resumes from there. `on_step` receives the number
    of steps taken: 0 before the first step of a new run, and then after each step. Only the main process
    calls it. Raise `Diverged` if a loss or gradient is not finite.
    """
    run = method.run
    method.prepare()
    steps = method.steps()
    classifier = run.new_classifier().train()
    # The classifier does its own autocast, so that training and extraction share one precision.
    accelerator = Accelerator(mixed_precision="no", cpu=classifier.hardware.is_cpu)
    method.hardware = classifier.hardware
    is_main = accelerator.is_main_process

    with (
        lora_adapters(classifier, run.schedule.lora, run.seed),
        only_used_embeddings(classifier, run.train.tokens) as update_embeddings,
    ):
        model, optimizer = accelerator.prepare(classifier, _make_optimizer(classifier, run.schedule))
        gradients = GradientAccumulator(accelerator, classifier, model, method)
        resume_file = ResumeFile(classifier, optimizer, method)
        log = LossLog(resume_file.restore(), run.track if is_main else None)
        first_step = len(log.history)
        if is_main and first_step == 0:
            on_step(0, classifier)

        with progress_bar(run.name, len(steps), "step", initial=first_step, hidden=not is_main) as bar:
            for step in range(first_step, len(steps)):
                method.before_step(step, classifier)
                losses = gradients.accumulate(step, steps[step])
                gradient_norm = accelerator.clip_grad_norm_(model.parameters(), run.schedule.clip_norm)
                log.add(losses, gradient_norm)
                rate = run.schedule.rate(step, len(steps))
                for group in optimizer.param_groups:
                    group["lr"] = rate
                optimizer.step()
                optimizer.zero_grad()
                update_embeddings(1 - rate * run.schedule.weight_decay)

                steps_taken = step + 1
                should_save = is_main and resume_file.is_due()
                # Flushing before a save also ensures that a run that has diverged is never saved.
                if should_save or steps_taken % STEPS_BETWEEN_READS == 0 or steps_taken == len(steps):
                    log.flush()
                if is_main:
                    try:
                        on_step(steps_taken, classifier)
                    except UserError:
                        log.flush()  # if the run has diverged, report that instead, since it is the cause
                        raise
                if should_save:
                    resume_file.save(log.history)
                if bar.is_due:
                    log.flush()
                bar.update(remark=f"loss {log.history[-1][0]:.3f}" if log.history else "")
    accelerator.free_memory()
    return classifier.eval(), log.history


def _make_optimizer(classifier: Classifier, schedule: Schedule) -> torch.optim.AdamW:
    """Return AdamW for the trainable weights. As in transformers' Trainer, biases and norms do not decay."""
    weights = [weight for weight in classifier.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.learning_rate, fused=True)


class LossLog:
    """Each step's losses. They stay on the device until `flush`, because reading one waits for a GPU."""

    def __init__(self, history: LossHistory, track: Tracker | None) -> None:
        self.history = history
        self._track = track
        self._unread: list[torch.Tensor] = []

    def add(self, losses: torch.Tensor, gradient_norm: torch.Tensor) -> None:
        """Queue one step's values. `losses` holds its task loss and its penalty."""
        self._unread.append(torch.cat([losses, gradient_norm[None]]))

    def flush(self) -> None:
        """Move the queued steps into `history`, and raise `Diverged` at the first that is not finite."""
        if not self._unread:
            return
        for values in torch.stack(self._unread).tolist():
            self.history.append(values)
            step = len(self.history)
            if self._track:
                self._track(step, dict(zip(LOSS_COLUMNS, values, strict=True)))
            if not all(map(math.isfinite, values)):
                raise Diverged(step)
        self._unread.clear()


class ResumeFile:
    """The file from which an interrupted run resumes: its weights, optimiser, method's state and losses.

    No random state is saved, because the batches and the dropout follow from the seed and the step. Nor are
    the weights that LoRA leaves frozen, which every attempt loads anew. A run may be resumed by a later
    release, so the file's keys must not change.
    """

    def __init__(self, classifier: Classifier, optimizer: torch.optim.Optimizer, method: Method) -> None:
        self._classifier = classifier
        self._optimizer = optimizer
        self._method = method
        self._path = method.run.work / "state.pt"
        self._saved_at = time.monotonic()
        self._deadline = method.run.deadline

    def restore(self) -> LossHistory:
        """Load the saved state, and return the losses of the steps taken. Without a file, there are none."""
        if not self._path.exists():
            return []
        try:
            state = torch.load(self._path, map_location="cpu", weights_only=True)
        except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):
            raise UserError(
                f"{self._path} is damaged. Delete it, and the run starts again from step 0."
            ) from None
        self._classifier.load_state_dict(state["model"] | self._frozen_weights())
        self._optimizer.load_state_dict(state["optimizer"])
        self._method.state = send_to_device(state["method"], self._classifier.hardware.device)
        logger.info("Resuming %s after step %d.", self._method.run.name, len(state["history"]))
        return state["history"]

    def is_due(self) -> bool:
        """Return whether it is time for a regular save, or the run's deadline has passed."""
        next_save = self._saved_at + self._method.run.save_every_seconds
        return time.monotonic() >= min(next_save, self._deadline)

    def save(self, history: LossHistory) -> None:
        """Write the file. The first save after the run's deadline then calls its `at_deadline`."""
        frozen = self._frozen_weights()
        weights = {name: value for name, value in self._classifier.state_dict().items() if name not in frozen}
        state = {
            "model": weights,
            "optimizer": self._optimizer.state_dict(),
            "method": self._method.state,
            "history": history,
        }
        # Python opens the file, and not torch, so that a full disk raises an error that says so.
        with atomic(self._path) as temporary, temporary.open("wb") as file:
            torch.save(state, file)
        self._saved_at = time.monotonic()
        if self._saved_at >= self._deadline:
            self._deadline = math.inf
            self._method.run.at_deadline()

    def _frozen_weights(self) -> dict[str, torch.Tensor]:
        """Return the weights that training never changes, by name. Only a run with LoRA has any."""
        if not has_adapters(self._classifier.model):
            return {}
        weights = self._classifier.named_parameters(remove_duplicate=False)
        return {name: weight for name, weight in weights if not weight.requires_grad}
