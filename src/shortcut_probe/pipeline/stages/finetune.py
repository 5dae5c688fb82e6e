"""Fine-tune one model, in a work folder that a failed job leaves for the next attempt."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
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
from shortcut_probe.pipeline.own_parts import unchanged_code
from shortcut_probe.pipeline.registry import DESIGNS, LOSSES
from shortcut_probe.pipeline.settings import FinetuneSettings
from shortcut_probe.pipeline.stages import machine
from shortcut_probe.pipeline.stages.in_memory import InMemory
from shortcut_probe.pipeline.stages.opening import cached_tokenizing, open_classifier
from shortcut_probe.pipeline.store.arrays import write_table
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, read_rows, task_labels
from shortcut_probe.pipeline.store.handover import CHECKPOINT, EXTRACTED, SNAPSHOTS, SPARE_CHECKPOINT
from shortcut_probe.pipeline.store.manifest import inherited, read_manifest
from shortcut_probe.training.loop import train
from shortcut_probe.training.method import Method
from shortcut_probe.training.monitor import COLUMNS
from shortcut_probe.training.registry import METHODS, needs_of
from shortcut_probe.training.run import Examples, Run, Schedule
from shortcut_probe.training.snapshots import snapshot_steps

OUTPUTS = (SNAPSHOTS, CHECKPOINT, EXTRACTED, LOSSES)


def run(job: Job, settings: FinetuneSettings) -> dict[str, Any]:
    keep_freed_memory()
    hardware = detect_hardware(settings.precision)
    conditions = {"commits": inherited(job, "commits"), "precision": hardware.describe()["precision"]}
    processes = _processes(job, hardware)
    with processes.main_process_first():
        work = _work_folder(job, conditions)
    folder = pretrained_folder(job)
    tokenizer = load_tokenizer(folder)
    extractions = InMemory(job, work, tokenizer)

    def new_classifier() -> Classifier:
        model = load_pretrained(
            folder, task_labels(job, settings.labels), tokenizer.pad_token_id, settings.seed
        )
        require_unchanged(job)  # before any state is saved that a later attempt would resume from
        extractions.make_twin(model)
        classifier = open_classifier(job, settings, model)
        # Only a user who asked for it is told that this model cannot do it.
        is_possible = model.supports_gradient_checkpointing or job.context.gradient_checkpointing
        if job.context.recomputes_activations and is_possible:
            classifier.recompute_activations()
        return classifier

    training = make_run(job, settings, read_rows(job.input("dataset")), work, new_classifier, tokenizer)
    with tracking(job) as track:
        method = make_method(job, settings, replace(training, track=track))
        steps = snapshot_steps(len(method.steps()), settings.snapshots, settings.extra_snapshots)

        def on_step(step: int, classifier: Classifier) -> None:
            if step in steps[:-1]:  # the last one is the checkpoint
                extractions.snapshot(classifier, step)

        classifier, history = train(method, on_step)
    processes.wait_for_everyone()
    processes.destroy_process_group()
    if not processes.is_main_process:
        return {}
    is_extracted = extractions.finish(classifier, steps)
    # Another study may have kept it. This job's folder may be a staged one.
    is_kept = job.context.keep != "none" or (work.parents[1] / job.stage / job.key / CHECKPOINT).exists()
    shutil.rmtree(work / CHECKPOINT, ignore_errors=True)
    if is_kept or not is_extracted:
        if is_decoder(classifier.model):
            classifier.model.config.pair_template = settings.tokens.pair_template
        for part in (classifier.model, tokenizer):
            part.save_pretrained(work / (CHECKPOINT if is_kept else SPARE_CHECKPOINT))
    losses = pl.DataFrame(history, schema=COLUMNS, orient="row").with_row_index("step", offset=1)
    write_table(work / LOSSES, losses)
    _move_into_place(work, job)
    facts: dict[str, Any] = {
        "packed": classifier.packs,
        "processes": processes.num_processes,
        "snapshot_steps": steps,
    }
    facts |= {
        "token_budget": classifier.token_budget,
        "gradient_checkpointing": classifier.model.is_activation_checkpointing,
        "extraction_seconds": round(sum(extractions.seconds.values()), 2),
    }
    if "group" in (rows := read_rows(job.input("dataset"))).columns:
        facts["groups"] = dict(sorted(rows.filter(set="train")["group"].value_counts().iter_rows()))
    return hardware.describe() | hardware.memory_use() | method.facts() | facts


def _processes(job: Job, hardware: Hardware) -> PartialState:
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
    variant = settings.method
    if not job.context.code:
        return resolve_name(METHODS[variant.name].code)(run, **variant.options)
    return unchanged_code(job.context.code, variant.code, variant.options)(run, **variant.options)


def make_run(
    job: Job,
    settings: FinetuneSettings,
    sets: pl.DataFrame,
    work: Path,
    new_classifier: Callable[[], Classifier],
    tokenizer: Any,
) -> Run:
    tokenize = cached_tokenizing(job, settings, tokenizer, read_manifest(job.input("check"))["decoder"])
    needs = needs_of(settings.method.model_dump())

    def examples(name: str, *columns: str) -> Examples:
        rows = sets.filter(set=name)
        targets = (rows[column].to_numpy() for column in columns)
        return Examples(tokenize(rows.select("text", "text_pair").rows()), rows["label"].to_numpy(), *targets)

    if needs == "edits" and (forms := len(sets.filter(set="train_forms")) // len(sets.filter(set="train"))):
        rows = replace(examples("train_forms"), forms=forms)
    else:
        rows = examples("train", *(["cue"] if needs in ("cues", "edits") else []))
    return Run(
        name=readable_part(job.key),
        new_classifier=new_classifier,
        train=rows,
        pools={
            design: examples(f"pool_{design}", "attribute", "concept")
            for design in DESIGNS
            if needs == "pool"
        },
        schedule=Schedule(**dict(settings.training)),
        seed=settings.seed,
        work=work,
        save_every_seconds=60 * job.context.save_every_minutes,
        deadline=machine.deadline(),
        at_deadline=machine.requeue,
    )


def _work_folder(job: Job, conditions: dict[str, Any]) -> Path:
    """An earlier attempt's folder is kept only if it began from the same commits, in the same precision."""
    work = Path(str(job.context.work)) / job.key
    record = work / "conditions.json"
    if work.exists() and not (record.exists() and read_json(record) == conditions):
        shutil.rmtree(work)
    write_json(record, conditions)
    (work / SNAPSHOTS).mkdir(exist_ok=True)
    return work


def _move_into_place(work: Path, job: Job) -> None:
    # Once the snapshots start to leave, what remains must not be resumed from.
    (work / "conditions.json").unlink()
    for name in OUTPUTS:
        shutil.rmtree(job.path(name), ignore_errors=True)
        if (work / name).exists():
            shutil.move(work / name, job.path(name))
    shutil.rmtree(work)


@contextmanager
def tracking(job: Job) -> Iterator[Callable[[int, dict[str, float]], None] | None]:
    """A run is tracked under its key, so an attempt that resumes it goes on with the same curve."""
    if not (name := job.context.log_with):
        yield None
        return
    from accelerate.tracking import TensorBoardTracker, WandBTracker

    logs = Path(job.folder).parents[2] / "logs"
    if name == "tensorboard":
        tracker = TensorBoardTracker(job.key, logs / name, flush_secs=10)
    else:
        run = {"name": job.key, "id": job.key[-10:], "resume": "allow", "config": job.settings}
        tracker = WandBTracker("shortcut-probe", dir=logs, **run)
    tracker.start()
    try:
        yield lambda step, values: tracker.log(values, step=step)
    finally:
        tracker.finish()
