"""What the stages that open a model share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.sources import NLI, SOURCES
from shortcut_probe.errors import UserError
from shortcut_probe.models.architecture import output_labels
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
from shortcut_probe.pipeline.settings import ModelSettings
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, task_labels, tokenizer_folder
from shortcut_probe.pipeline.store.manifest import inherited, read_manifest


def tokenizing(settings: ModelSettings, tokenizer: Any, for_decoder: bool) -> Tokenizing:
    """A decoder's tokenizer would run the two texts of a pair together."""
    return Tokenizing(
        tokenizer, settings.tokens.max_length, settings.tokens.pair_template if for_decoder else None
    )


def cached_tokenizing(job: Job, settings: ModelSettings, tokenizer: Any, for_decoder: bool) -> TokenCache:
    """A checkpoint has the tokenizer of the model that it began as."""
    model = job.input("model_base").name if "model_base" in job.inputs else settings.model
    commits = [commit for origin, _, commit in inherited(job, "commits") if origin == model]
    tokenize = tokenizing(settings, tokenizer, for_decoder)
    return TokenCache(tokenize, [model, commits], Path(job.folder).parents[1] / "tokens")


def model_name(job: Job) -> str:
    return str(job.context.model_folder or read_manifest(job.input("model"))["settings"]["id"])


def open_fetched(job: Job, settings: ModelSettings) -> tuple[PreTrainedModel, Any]:
    """The model and its tokenizer. It gets a new head, unless the job says how to read its own."""
    folder = pretrained_folder(job)
    tokenizer = load_tokenizer(tokenizer_folder(job))
    if settings.head is None:
        return load_pretrained(
            folder, task_labels(job, settings.labels), tokenizer.pad_token_id, settings.seed
        ), tokenizer
    model = load_finetuned(folder)
    if model.config.pad_token_id is None:
        model.config.pad_token_id = tokenizer.pad_token_id
    refuse_encoder_decoder(model, folder)
    names = head_labels(
        model_name(job), output_labels(model), task_labels(job, settings.labels), settings.head
    )
    model.config.id2label = dict(enumerate(names))
    return model, tokenizer


def open_classifier(job: Job, settings: ModelSettings, model: PreTrainedModel) -> Classifier:
    hardware = detect_hardware(settings.precision)
    classifier = make_classifier(model, hardware, settings.tokens.max_length)
    classifier.token_budget = job.context.tokens_per_pass
    return classifier


def head_labels(
    model: str, own: Sequence[str], wanted: Sequence[str], mapping: Mapping[str, str]
) -> list[str]:
    """For each output of a checkpoint, its name among `wanted`. `mapping` renames them, by name or number."""
    by_number = {str(index): name for index, name in enumerate(own)}
    if unknown := sorted(set(mapping) - {*own, *by_number}):
        raise UserError(f"labels: {model} has no label '{unknown[0]}'. Its labels are {', '.join(own)}.")
    if len(own) == 2 and tuple(wanted) == NLI:  # the check sees that only such sets are scored
        wanted = SOURCES["hans"].labels
    # The entanglement study has one NLI label against the others.
    if len(own) == len(NLI) and list(wanted) == SOURCES["mnli"].task_labels:
        return [name if name in wanted else wanted[0] for name in head_labels(model, own, NLI, mapping)]
    if len(own) != len(wanted):
        raise UserError(
            f"{model} has {len(own)} labels ({', '.join(own)}), but the task has {len(wanted)} "
            f"({', '.join(wanted)}). Choose a checkpoint of this task."
        )
    renamed = {key if key in own else by_number[key]: name for key, name in mapping.items()}
    names = list(match_labels(own, wanted, renamed).values())
    if sorted(names) != sorted(wanted):
        blanks = ", ".join(f"{name}: ..." for name in own)
        raise UserError(
            f"The labels of {model} are {', '.join(own)}, and nothing is guessed about which is which. Give "
            f"the mapping beside its id, as `labels: {{{blanks}}}`, with each of {', '.join(wanted)} once."
        )
    return names
