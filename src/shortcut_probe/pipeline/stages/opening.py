"""Loading a job's model and tokenizer, for the stages that check, train or extract from a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedModel

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.sources import NLI, SOURCES
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import output_labels
from shortcut_probe.models.bf16_weights import store_in_bf16
from shortcut_probe.models.fast.classifier import Classifier, make_classifier
from shortcut_probe.models.fast.token_cache import TokenCache
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import (
    load_finetuned,
    load_pretrained,
    load_tokenizer,
    refuse_encoder_decoder,
)
from shortcut_probe.models.tokenizing import Tokenizing
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import FinetuneSettings, ModelSettings
from shortcut_probe.pipeline.store.artefacts import fetched_folder, pretrained_folder, task_labels
from shortcut_probe.pipeline.store.handover import checkpoint_of
from shortcut_probe.pipeline.store.manifest import inherited, read_manifest
from shortcut_probe.pipeline.store.model_size import freezes_in_bf16
from shortcut_probe.training.lora import add_adapters
from shortcut_probe.training.snapshots import load_checkpoint


def make_tokenizing(settings: ModelSettings, tokenizer: Any, for_decoder: bool) -> Tokenizing:
    """Return the function that turns a job's texts into tokens.

    A decoder gets a template for pairs of texts, because its tokenizer would run the two together.
    """
    pair_template = settings.tokens.pair_template if for_decoder else None
    return Tokenizing(tokenizer, settings.tokens.max_length, pair_template)


def cached_tokenizing(job: Job, settings: ModelSettings, tokenizer: Any, for_decoder: bool) -> TokenCache:
    """Like `make_tokenizing`, but keep the tokens in `cache/tokens/` for all jobs with the same tokenizer.

    A tokenizer is known by the fetched model that it came with, and by that model's commit. A checkpoint has
    the tokenizer of the model that it began as.
    """
    fetch_key = job.input("model_base").name if "model_base" in job.inputs else settings.model
    commits = [commit for key, _, commit in inherited(job, "commits") if key == fetch_key]
    tokenize = make_tokenizing(settings, tokenizer, for_decoder)
    return TokenCache(tokenize, [fetch_key, commits], job.cache / "tokens")


def model_name(job: Job) -> str:
    """Return the name by which the user knows a job's model: its folder, or its id on the hub."""
    return str(job.context.model_folder or read_manifest(job.input("model"))["settings"]["id"])


def tokenizer_folder(job: Job) -> Path:
    """Return the folder with the tokenizer of a job's fetched model: its own, or that of its base model."""
    if "model_base" in job.inputs:  # a transformers Trainer saves a tokenizer only if it was given one
        return fetched_folder(job.input("model_base"), job.context.base_folder)
    return pretrained_folder(job)


def open_fetched(job: Job, settings: ModelSettings) -> tuple[PreTrainedModel, Any]:
    """Load a job's fetched model and its tokenizer, which a checkpoint may borrow from its base model.

    The model gets a new classification head, unless `settings.head` is set. Then it keeps its own, and its
    outputs get the task's names.
    """
    folder = pretrained_folder(job)
    tokenizer = load_tokenizer(tokenizer_folder(job))
    labels = task_labels(job, settings.labels)
    if settings.head is None:
        return load_pretrained(folder, labels, tokenizer.pad_token_id, settings.seed), tokenizer
    model = load_finetuned(folder)
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    refuse_encoder_decoder(model, folder)
    names = head_labels(model_name(job), output_labels(model), labels, settings.head)
    model.config.id2label = dict(enumerate(names))
    return model, tokenizer


def open_checkpoint(job: Job) -> tuple[PreTrainedModel, Any]:
    """Return the final model and the tokenizer of the run that an extraction job reads."""
    folder = checkpoint_of(job.input("run"))
    if not folder:
        raise UserError(
            f"{job.input('run')} has no checkpoint. Delete that folder, and snakemake trains the run again."
        )
    return load_checkpoint(folder, job.input("run")), load_tokenizer(folder)


def shrink_frozen_weights(job: Job, settings: ModelSettings, model: PreTrainedModel) -> None:
    """Store a newly loaded model's linear weights in bf16, if the job and the hardware allow it.

    A job that trains with LoRA gets its adapters here, which then stay apart from those weights.
    """
    hardware = detect_hardware("auto")
    if hardware.dtype != torch.bfloat16 or not freezes_in_bf16(job) or model.config.is_encoder_decoder:
        return
    if isinstance(settings, FinetuneSettings):  # first, since peft gives an adapter the type of its weight
        add_adapters(model, settings.training.lora, settings.seed)
    store_in_bf16(model, hardware.device)


def open_classifier(job: Job, settings: ModelSettings, model: PreTrainedModel) -> Classifier:
    """Wrap a model to run on this machine's hardware, with the token budget of the job's present attempt."""
    hardware = detect_hardware(settings.precision)
    classifier = make_classifier(model, hardware, settings.tokens.max_length)
    classifier.token_budget = job.context.tokens_per_pass
    return classifier


def head_labels(
    model: str, outputs: Sequence[str], wanted: Sequence[str], mapping: Mapping[str, str]
) -> list[str]:
    """Return for each output of a fine-tuned checkpoint the task's label that it stands for.

    `outputs` are the checkpoint's own names, and `wanted` the task's. `mapping` is the config's `labels`,
    which renames outputs by their name or their number. `model` is the checkpoint's name, for errors.
    """
    by_number = {str(index): name for index, name in enumerate(outputs)}
    unknown = sorted(set(mapping) - {*outputs, *by_number})
    if unknown:
        raise UserError(f"labels: {model} has no label '{unknown[0]}'. Its labels are {', '.join(outputs)}.")
    if len(outputs) == 2 and tuple(wanted) == NLI:
        # The `check` stage makes sure that such a model is scored only on sets with two labels, as HANS has.
        wanted = SOURCES["hans"].labels
    if len(outputs) == len(NLI) and list(wanted) == SOURCES["mnli"].task_labels:
        # The entanglement study sets one NLI label against the other two, whose outputs then share a name.
        nli_names = head_labels(model, outputs, NLI, mapping)
        return [name if name in wanted else wanted[0] for name in nli_names]
    if len(outputs) != len(wanted):
        raise UserError(
            f"{model} has {len(outputs)} labels ({', '.join(outputs)}), but the task has {len(wanted)} "
            f"({', '.join(wanted)}). Choose a checkpoint of this task."
        )
    renamed = {key if key in outputs else by_number[key]: name for key, name in mapping.items()}
    names = list(match_labels(outputs, wanted, renamed).values())
    if sorted(names) != sorted(wanted):
        blanks = ", ".join(f"{name}: ..." for name in outputs)
        raise UserError(
            f"The labels of {model} are {', '.join(outputs)}, and nothing is guessed about which is which. "
            f"Give the mapping beside its id, as `labels: {{{blanks}}}`, with each of {', '.join(wanted)} "
            "once."
        )
    return names
