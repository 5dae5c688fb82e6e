"""Opening a job's language model with its prompt, for the stages that check it and extract from it.

An *answer* is the word, or the words, with which the model names a label.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import cast

from shortcut_probe.data.labels import match_labels
from shortcut_probe.data.repeats import TEXT_COLUMNS
from shortcut_probe.data.sources import NLI, SOURCES
from shortcut_probe.errors import UserError, suggest
from shortcut_probe.models.backends.prompted import PromptedPredictor
from shortcut_probe.models.fast.prompted import PromptedClassifier
from shortcut_probe.models.hardware import detect_hardware
from shortcut_probe.models.loading import load_language_model, load_saved_tokenizer
from shortcut_probe.models.opening_transformers import open_transformers
from shortcut_probe.models.options import ModelOptions, Task, template_fields
from shortcut_probe.pipeline.job import Job
from shortcut_probe.pipeline.settings import ModelSettings
from shortcut_probe.pipeline.stages.opening import shrink_frozen_weights, tokenizer_folder
from shortcut_probe.pipeline.store.artefacts import pretrained_folder, task_labels


def open_prompted(job: Job, settings: ModelSettings, precision: str) -> PromptedClassifier:
    """Load a job's fetched model as an audit would with the same prompt. Its outputs get the task's names."""
    answers = answers_by_label(task_labels(job, settings.labels), settings.head or {})
    has_pairs = "text_pair" in template_fields(str(settings.prompt))
    task = Task(list(answers.values()), TEXT_COLUMNS if has_pairs else ["text"])
    options = ModelOptions(prompt=settings.prompt, max_length=settings.tokens.max_length)

    model = load_language_model(pretrained_folder(job))
    model.config.id2label = dict(enumerate(answers))
    tokenizer = load_saved_tokenizer(tokenizer_folder(job))
    predictor = cast(PromptedPredictor, open_transformers((model, tokenizer), options, task, memo=None))
    shrink_frozen_weights(job, settings, model)
    classifier = PromptedClassifier(predictor, detect_hardware(precision), settings.tokens.max_length)
    classifier.token_budget = job.context.tokens_per_pass
    return classifier


def answers_by_label(labels: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return the answer for each of the task's labels, in the order of the logits.

    `mapping` is the config's `labels`, from answers to labels. A label that it lacks is its own answer.
    """

    if tuple(labels) == NLI and match_labels(mapping.values(), ["non-entailment"]):
        # The `check` stage makes sure that such a model is scored only on sets with two labels, as HANS has.
        labels = SOURCES["hans"].labels
    label_by_name = match_labels(mapping.values(), labels)
    given: dict[str, str] = {}
    for answer, name in mapping.items():
        if name not in label_by_name:
            raise UserError(
                f"labels: the answer '{answer}' stands for '{name}', which is not a label of the task. Write "
                f"each as `answer: label`. {suggest(name, labels)}"
            )
        label = label_by_name[name]
        if label in given:
            raise UserError(f"labels: '{given[label]}' and '{answer}' both stand for '{label}'. Keep one.")
        given[label] = answer
    for label in labels:
        if label not in given and label in mapping:
            raise UserError(
                f"labels: the answer '{label}' stands for '{mapping[label]}', so the label '{label}' has no "
                "answer. Give it one."
            )
    return {label: given.get(label, label) for label in labels}


@contextmanager
def errors_in_config_terms() -> Iterator[None]:
    """Reword the audit's errors for a study, which has keys instead of flags, and takes no function."""
    try:
        yield
    except UserError as error:
        message = re.sub(r"(?<!\S)--(prompt|labels)\b", r"`\1`", str(error))
        message = re.sub(r"Wrap the model in a function .*", "Choose another model.", message)
        raise UserError(message) from error
