"""The `finetune` stage, which trains one run.

A run trains in a *work folder*, `cache/work/<key>`, which a failed job leaves for the next attempt to resume
from. Only whole results move to the job's own folder. On the way, the run stores the hidden states that its
*extraction* jobs ask for (see `in_memory.py`), so that most snapshots of its weights are never written.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import polars as pl
import torch
from accelerate import PartialState

from shortcut_probe.errors import UserError
from shortcut_probe.files import read_json, write_json
from shortcut_probe.models.architecture import is_decoder
from shortcut_probe.models.fast.classifier import Classifier
from shortcut_probe.models.hardware import Hardware, detect_hardware, keep_freed_memory
from shortcut_probe.models.loading import load_pretrained, load_tokenizer
from shortcut_probe.pipeline.job import Job, readable_part
from shortcut_probe.pipeline.keys.origins import require_unchanged
from shortcut_probe.pipeline.own_parts import load_planned_code
from shortcut_probe.pipeline.registry import DESIGNS, LOSSES
from shortcut_probe.pipeline.settings import FinetuneSettings
from shortcut_probe.pipeline.stages import machine
from shortcut_probe.pipeline.stages.in_memory import InMemory
from shortcut_probe.pipeline.stages.opening import cached_tokenizing, open_classifier, shrink_frozen_weights
from shortcut_probe.pipeline.store.arrays import write_table
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows, task_labels
from shortcut_probe.pipeline.store.handover import CHECKPOINT, EXTRACTED, SNAPSHOTS, SPARE_CHECKPOINT
from shortcut_probe.pipeline.store.manifest import inherited, read_manifest
from shortcut_probe.training.loop import LOSS_COLUMNS, train
from shortcut_probe.training.method import Method
from shortcut_probe.training.registry import METHODS, extra_labels_needed
from shortcut_probe.training.run import Examples, Run, Schedule
from shortcut_probe.training.snapshots import has_whole_snapshots, save_checkpoint, snapshot_steps

CONDITIONS = "conditions.json"  # in a work folder: what an attempt must share with it to resume from it


def run(job: Job, settings: FinetuneSettings) -> dict[str, Any]:
    """Train a model, and store its losses, its extractions' results and the weights that are to be kept.

    With several GPUs, each has a process that runs this function, and the first writes the final results.
    """
    keep_freed_memory()
    hardware = detect_hardware(settings.precision)
    conditions = {"commits": inherited(job, "commits"), "precision": hardware.describe()["precision"]}
    processes = _join_processes(job, hardware)
    with processes.main_process_first():
        work = _open_work_folder(job, conditions)
    tokenizer = load_tokenizer(pretrained_folder(job))
    extractions = InMemory(job, work, tokenizer)
    new_classifier = partial(_load_classifier, job, settings, work, tokenizer, extractions)

    training = make_run(job, settings, read_rows(job.input("dataset")), work, new_classifier, tokenizer)
    with _tracking(job) as track:
        method = make_method(job, settings, replace(training, track=track))
        steps = snapshot_steps(len(method.steps()), settings.snapshots, settings.extra_snapshots)

        def take_snapshot(step: int, classifier: Classifier) -> None:
            if step in steps[:-1]:  # the last one is the checkpoint
                extractions.snapshot(classifier, step)

        classifier, history = train(method, take_snapshot)
    processes.wait_for_everyone()
    processes.destroy_process_group()
    if not processes.is_main_process:
        return {}

    has_extracted_all = extractions.finish(classifier, steps)
    shutil.rmtree(work / CHECKPOINT, ignore_errors=True)
    checkpoint = _checkpoint_to_write(job, has_extracted_all)
    if checkpoint:
        if is_decoder(classifier.model):
            classifier.model.config.pair_template = settings.tokens.pair_template
        save_checkpoint(classifier.model, work / checkpoint)
        tokenizer.save_pretrained(work / checkpoint)
    losses = pl.DataFrame(history, schema=LOSS_COLUMNS, orient="row").with_row_index("step", offset=1)
    write_table(work / LOSSES, losses)
    _move_into_place(work, job)

    facts = {
        "packed": classifier.packs,
        "processes": processes.num_processes,
        "snapshot_steps": steps,
        "token_budget": classifier.token_budget,
        "gradient_checkpointing": classifier.model.is_activation_checkpointing,
        "extraction_seconds": round(sum(extractions.seconds.values()), 2),
    }
    return hardware.describe() | hardware.memory_use() | method.facts() | facts | _group_sizes(job)


def _load_classifier(
    job: Job, settings: FinetuneSettings, work: Path, tokenizer: Any, extractions: InMemory
) -> Classifier:
    """Load the pretrained model with a new head. A method that trains twice calls this twice."""
    labels = task_labels(job, settings.labels)
    extractions.drop_twin()
    model = load_pretrained(pretrained_folder(job), labels, tokenizer.pad_token_id, settings.seed)
    require_unchanged(job)  # before any state is saved that a later attempt would resume from
    if not has_whole_snapshots(work / SNAPSHOTS):  # a run that resumes keeps to the form of its snapshots
        shrink_frozen_weights(job, settings, model)
    extractions.make_twin(model)
    classifier = open_classifier(job, settings, model)
    # A retry turns gradient checkpointing on only where the model has it. If the user asked for it, it is
    # tried in any case, so that they are told if the model cannot do it.
    should_try = model.supports_gradient_checkpointing or job.context.gradient_checkpointing
    if job.context.recomputes_activations and should_try:
        classifier.recompute_activations()
    return classifier


def _checkpoint_to_write(job: Job, has_extracted_all: bool) -> str | None:
    """Return the subfolder for a run's final weights, or None if they are neither kept nor still needed."""
    # Another study may have kept the checkpoint. `job.folder` cannot tell, since it may be a staged folder.
    if job.context.keep != "none" or (job.cache / job.stage / job.key / CHECKPOINT).exists():
        return CHECKPOINT
    return None if has_extracted_all else SPARE_CHECKPOINT


def _group_sizes(job: Job) -> dict[str, Any]:
    """Return the manifest's entry with the number of training rows in each group, if the rows have groups."""
    rows = read_rows(job.input("dataset"))  # read again, so that the texts take no memory during training
    if "group" not in rows:
        return {}
    sizes = rows.filter(set="train")["group"].value_counts()
    return {"groups": dict(sorted(sizes.iter_rows()))}


def _join_processes(job: Job, hardware: Hardware) -> PartialState:
    """Join the processes that train this run together. There must be `gpus_per_run` of them."""
    wanted = job.context.processes
    if not hardware.is_cpu and torch.cuda.device_count() < wanted:
        raise UserError(f"gpus_per_run is {wanted}, but this job sees {torch.cuda.device_count()}. Lower it.")
    processes = PartialState(cpu=hardware.is_cpu)
    if processes.num_processes != wanted:
        raise UserError(
            f"gpus_per_run is {wanted}, but {processes.num_processes} processes started. Run the job "
            "through snakemake."
        )
    return processes


def make_method(job: Job, settings: FinetuneSettings, run: Run) -> Method:
    """Build a job's training method. A user's own must still have the code that the job's key stands for."""
    method = settings.method
    if job.context.code:
        method_class = load_planned_code(job.context.code, method.code, method.options)
    else:
        method_class = resolve_name(METHODS[method.name].code)
    return method_class(run, **method.options)


def make_run(
    job: Job,
    settings: FinetuneSettings,
    rows: pl.DataFrame,
    work: Path,
    new_classifier: Callable[[], Classifier],
    tokenizer: Any,
) -> Run:
    """Gather all that a training method is given: its tokenised rows, its schedule and where to save.

    `rows` holds every set of the job's data set. A method gets only the extra information that it declares:
    each row's cue, the rows in each *form* of the cue, or *pools* of spare rows for its own probes.
    """
    tokenize = cached_tokenizing(job, settings, tokenizer, read_manifest(job.input("check"))["decoder"])
    needs = extra_labels_needed(settings.method.model_dump())

    def examples(set_name: str, *extra_columns: str) -> Examples:
        """Tokenise one set. The extra columns become its `attributes` and its `concepts`, in that order."""
        chosen = rows.filter(set=set_name)
        tokens = tokenize(chosen.select("text", "text_pair").rows())
        return Examples(tokens, *(chosen[column].to_numpy() for column in ("label", *extra_columns)))

    forms = 0
    if needs == "edits":  # a cue that cannot be edited has no forms
        forms = len(rows.filter(set="train_forms")) // len(rows.filter(set="train"))
    if forms:
        training_rows = replace(examples("train_forms"), forms=forms)
    elif needs in ("cues", "edits"):
        training_rows = examples("train", "cue")
    else:
        training_rows = examples("train")
    pools = {}
    if needs == "pool":
        pools = {design: examples(f"pool_{design}", "attribute", "concept") for design in DESIGNS}
    return Run(
        name=readable_part(job.key),
        new_classifier=new_classifier,
        train=training_rows,
        pools=pools,
        schedule=Schedule(**dict(settings.training)),
        seed=settings.seed,
        work=work,
        save_every_seconds=60 * job.context.save_every_minutes,
        deadline=machine.deadline(),
        at_deadline=machine.requeue,
    )


def _open_work_folder(job: Job, conditions: dict[str, Any]) -> Path:
    """Return a run's work folder. An earlier attempt's files stay only if it had the same `conditions`.

    The conditions are the commits and the precision, which change the result but are not in the key.
    """
    work = Path(str(job.context.work)) / job.key
    record = work / CONDITIONS
    can_resume = record.exists() and read_json(record) == conditions
    if work.exists() and not can_resume:
        shutil.rmtree(work)
    write_json(record, conditions)
    (work / SNAPSHOTS).mkdir(exist_ok=True)
    return work


def _move_into_place(work: Path, job: Job) -> None:
    """Move a finished run's results from its work folder to its own, and delete the work folder."""
    # Once the snapshots start to leave, what remains must not be resumed from.
    (work / CONDITIONS).unlink()
    for name in (SNAPSHOTS, CHECKPOINT, EXTRACTED, LOSSES):
        shutil.rmtree(job.path(name), ignore_errors=True)
        if (work / name).exists():
            shutil.move(work / name, job.path(name))
    shutil.rmtree(work)


@contextmanager
def _tracking(job: Job) -> Iterator[Callable[[int, dict[str, float]], None] | None]:
    """Yield a function that sends a step's values to TensorBoard or W&B, or None if `log_with` is not set.

    A run is tracked under its key, so an attempt that resumes it goes on with the same curve.
    """
    if not job.context.log_with:
        yield None
        return
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    logs = job.cache.parent / "logs"
    if job.context.log_with == "tensorboard":
        tracker = TensorBoardTracker(job.key, logs / "tensorboard", flush_secs=10)
    else:
        key_hash = job.key[-10:]
        tracker = WandBTracker(
            "shortcut-probe", dir=logs, name=job.key, id=key_hash, resume="allow", config=job.settings
        )
    tracker.start()
    try:
        yield lambda step, values: tracker.log(values, step=step)
    finally:
        tracker.finish()
