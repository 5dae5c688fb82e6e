"""The fine-tuning loop that every method runs on."""

from collections.abc import Callable

import torch
from accelerate import Accelerator

from shortcut_probe.errors import UserError
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.progress import progress_bar
from shortcut_probe.training.gradients import Gradients
from shortcut_probe.training.lora import adapted
from shortcut_probe.training.method import Method
from shortcut_probe.training.monitor import Monitor
from shortcut_probe.training.resume import ResumePoint
from shortcut_probe.training.run import Schedule
from shortcut_probe.training.vocabulary import used_vocabulary

STEPS_BETWEEN_READS = 10


def train(
    method: Method, on_step: Callable[[int, Classifier], None] = lambda step, classifier: None
) -> tuple[Classifier, list[list[float]]]:
    """Fine-tune, and return the classifier and its loss log.

    `on_step` is called from step 0 to the last. Of several processes, only the first calls it.
    """
    run = method.run
    method.prepare()
    steps = method.steps()
    classifier = run.new_classifier().train()
    # The classifier does its own autocast, so that training and extraction share one precision.
    accelerator = Accelerator(mixed_precision="no", cpu=classifier.hardware.is_cpu)
    method.hardware = classifier.hardware
    leads = accelerator.is_main_process

    with (
        adapted(classifier, run.schedule.lora, run.seed),
        used_vocabulary(classifier, run.train.tokens) as update_embeddings,
    ):
        model, optimizer = accelerator.prepare(classifier, _adamw(classifier, run.schedule))
        gradients = Gradients(accelerator, classifier, model, method)
        resume_point = ResumePoint(classifier, optimizer, method)
        monitor = Monitor(resume_point.restore(), run.track if leads else None)
        start = len(monitor.history)
        if leads and start == 0:
            on_step(0, classifier)

        with progress_bar(run.name, len(steps), "step", initial=start, hidden=not leads) as bar:
            for step, batches in enumerate(steps[start:], start):
                method.before_step(step, classifier)
                losses = gradients.accumulate(step, batches)
                monitor.add(losses, accelerator.clip_grad_norm_(model.parameters(), run.schedule.clip_norm))
                rate = run.schedule.rate(step, len(steps))
                for group in optimizer.param_groups:
                    group["lr"] = rate
                optimizer.step()
                optimizer.zero_grad()
                update_embeddings(1 - rate * run.schedule.weight_decay)

                taken, save_now = step + 1, leads and resume_point.is_due()
                if save_now or taken % STEPS_BETWEEN_READS == 0 or taken == len(steps):
                    monitor.flush()
                if leads:
                    try:
                        on_step(taken, classifier)
                    except UserError:
                        monitor.flush()  # if the run has diverged, that is the cause
                        raise
                if save_now:
                    resume_point.save(monitor.history)
                if bar.is_due:
                    monitor.flush()
                bar.update(remark=f"loss {monitor.history[-1][0]:.3f}" if monitor.history else "")
    accelerator.free_memory()
    return classifier.eval(), monitor.history


def _adamw(classifier: Classifier, schedule: Schedule) -> torch.optim.AdamW:
    """As in transformers' Trainer, biases and norms do not decay."""
    weights = [weight for weight in classifier.parameters() if weight.requires_grad]
    groups = [
        {"params": [weight for weight in weights if weight.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=schedule.learning_rate, fused=True)
