"""The Python functions `scan`, `audit`, `repair` and `compare`, which the commands of those names call.

`arguments.py` declares what each function takes. This module checks those arguments, brings them into one
form, and hands them to the package that does the work. docs/python.md describes the functions for users.

Those packages are slow to import, so each is imported where it is needed. A mistake in the arguments is then
reported without waiting for all of them.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from shortcut_probe.arguments import (
    AuditArguments,
    CompareArguments,
    ReadingArguments,
    RepairArguments,
    ScanArguments,
)
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.data.reading.decoding import read_lines
from shortcut_probe.data.reading.labelled import for_target, read_any_labels
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.errors import UserError
from shortcut_probe.models.options import CHAT_FORMS, HYPOTHESIS, OFF, ON, ROLES, ModelOptions
from shortcut_probe.repairing.options import RepairOptions

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.discovery.scan.result import ScanResult
    from shortcut_probe.repairing.comparison import Comparison
    from shortcut_probe.repairing.result import RepairResult

Parameters = ParamSpec("Parameters")
Arguments = TypeVar("Arguments")
Returned = TypeVar("Returned")
ArgumentsWithModel = AuditArguments | RepairArguments | CompareArguments

MAX_SEED = 2**32 - 1
MIN_TO_LABEL = 30
CLASSIFIER_OPTIONS = {
    "train": "--train",
    "unlabelled": "--unlabelled",
    "challenge": "--challenge",
    "cues": "--cue",
    "terms": "--terms",
    "max_error": "--max-error",
    "target": "--target",
    "threshold": "--threshold",
    "zero_shot": "--zero-shot",
}


def _takes(
    arguments_class: Callable[Parameters, Arguments],
) -> Callable[[Callable[[Arguments], Returned]], Callable[Parameters, Returned]]:
    """Make a decorator that gives a function the parameters of a dataclass from `arguments.py`.

    Users call `audit(model, data, seed=1)`, and the function's body gets `AuditArguments(model, data,
    seed=1)`. Type checkers and `help()` see each parameter with its type and its default.
    """

    def decorate(function: Callable[[Arguments], Returned]) -> Callable[Parameters, Returned]:
        @wraps(function)
        def public(*positional: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
            return function(arguments_class(*positional, **keywords))

        parameters = list(signature(arguments_class).parameters.values())
        public.__signature__ = signature(function).replace(parameters=parameters)  # type: ignore[attr-defined]
        return public

    return decorate


@_takes(ScanArguments)
def scan(arguments: ScanArguments) -> "ScanResult":
    """Rank the cues that predict the label. This needs no model.

    `data` is a path, a hub id, a polars or pandas frame, or a `datasets.Dataset`. `text` and `label` name its
    columns, where they are ambiguous. `words` names a CSV file for the table of every word. `topics=False`
    skips topics and sources, which saves the time of running a sentence encoder.
    """
    if arguments.top < 1:
        raise UserError(f"--top is {arguments.top}. Make it 1 or more.")
    file = read_any_labels(arguments.data, _read_options(arguments))
    if arguments.words is not None and Path(arguments.words).resolve() == Path(file.name).resolve():
        raise UserError(f"--words would overwrite {file.name}. Name another file.")
    if arguments.target:
        file = for_target(file, arguments.target)

    from shortcut_probe.discovery.scan.result import ScanResult, write_words

    result = ScanResult.from_file(file, arguments.top, arguments.topics)
    if arguments.words is not None:
        write_words(result.words(), arguments.words)
    return result


@_takes(AuditArguments)
def audit(arguments: AuditArguments) -> "AuditResult":
    """Find the shortcuts that a classifier leans on, and whether the fault is in its head or its encoder.

    `model` is a folder or hub id, a loaded model with its `tokenizer`, a pipeline, an object with
    `predict`, or a function from a list of texts to their labels or probabilities. `data` holds labelled
    rows that the model was not trained on, and `train` those that it was, in any form that `scan` takes.
    `unlabelled` is text from production, and `labelled` the rows of it that an audit asked you to label.

    With `role="judge"` or `role="scorer"`, each row of `data` is a prompt with two answers. A judge may be a
    function from (prompt, first, second) triples to "first", "second" or the probability of the second. A
    scorer may be a function from (prompt, answer) pairs to numbers.

    Nothing is written unless `out` names a folder. With `fail_above`, `max_error`, or an earlier audit as the
    `baseline`, the result's `exit_code()` can pass or fail a CI job. The other arguments are the flags of
    `shortcut-probe audit --help`.
    """
    request = _shared_request(arguments.model, arguments)
    request = _with_production(request, arguments)
    if arguments.to_label < MIN_TO_LABEL:
        raise UserError(
            f"--to-label is {arguments.to_label}, too few to judge by. Make it {MIN_TO_LABEL} or more."
        )
    request = replace(
        request,
        challenge=arguments.challenge,
        challenge_labels=_label_mapping(arguments.challenge_labels),
        family=arguments.family,
        slices=_strings(arguments.slices),
        max_calls=arguments.max_calls,
        to_label=arguments.to_label,
        fail_above=_checked_limit(arguments.fail_above),
        max_error=_error_limits(arguments.max_error or {}),
        role=_checked_role(arguments),
        allows_one_class=True,
    )
    if arguments.baseline is not None:
        request = _with_baseline(request, arguments.baseline)
    if request.fail_above is None and (request.baseline or request.max_error):  # either makes it a gate
        from shortcut_probe.auditing.policy.cues import POLICY

        request = replace(request, fail_above=POLICY.notable)

    from shortcut_probe.auditing.run import run_audit

    return run_audit(request)


@_takes(RepairArguments)
def repair(arguments: RepairArguments) -> "RepairResult":
    """Repair a classifier's shortcuts, and score the new model on rows that the repair never saw.

    It repairs the shortcuts of `audit` and the named `cues`. With neither, it runs an audit first. `base` is
    the pretrained model that `model` was fine-tuned from. The other arguments are those of the function
    `audit`, or flags of `shortcut-probe repair --help`. Without `out`, the files are in a temporary folder
    that is removed with the result.
    """
    options = RepairOptions(
        base=os.fspath(arguments.base) if arguments.base else None,
        steps=_strings(arguments.steps or ()),
        lora=arguments.lora,
        epochs=arguments.epochs,
        learning_rate=arguments.learning_rate,
    )

    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.repairing.run import run_repair

    earlier_audit = arguments.audit
    if isinstance(earlier_audit, str | os.PathLike):
        earlier_audit = AuditResult.load(earlier_audit)
    request = _shared_request(arguments.model, arguments)
    return run_repair(_with_production(request, arguments), options, earlier_audit)


@_takes(CompareArguments)
def compare(arguments: CompareArguments) -> "Comparison":
    """Score two classifiers on the same rows and cues, with paired intervals for their differences.

    Without `cues`, both models are audited, and the shortcuts of either are compared. Give a loaded model
    with its tokenizer, as a tuple. The other arguments are those of the function `audit`.
    """
    request = _shared_request(arguments.a, arguments)
    request = replace(request, fail_above=_checked_limit(arguments.fail_above))

    from shortcut_probe.repairing.comparison import run_comparison

    return run_comparison(request, arguments.b)


def _shared_request(model: Any, arguments: ArgumentsWithModel) -> Request:
    """Check the arguments that audit, repair and compare all take, and return a request that holds them."""
    from shortcut_probe.cues.term_lists import load_term_lists

    if arguments.max_rows < 20:
        raise UserError("--max-rows must be 20 or more.")
    if not 0 <= arguments.seed <= MAX_SEED:
        raise UserError(f"--seed is {arguments.seed}. Make it a whole number from 0 to {MAX_SEED}.")
    expected = arguments.expected
    if isinstance(expected, str | os.PathLike):
        expected = read_lines(expected)
    return Request(
        model=model,
        data=arguments.data,
        out=None if arguments.out is None else Path(arguments.out),
        train=arguments.train,
        cues=_strings(arguments.cues or ()),
        expected=list(expected or ()),
        kinds=load_term_lists(arguments.terms),
        labels=_label_mapping(arguments.labels),
        options=_read_options(arguments),
        own_options={role: _file_options(arguments, role) for role in ("train", "challenge", "unlabelled")},
        model_options=_model_options(arguments),
        max_rows=arguments.max_rows,
        seed=arguments.seed,
    )


def _with_production(request: Request, arguments: AuditArguments | RepairArguments) -> Request:
    """Add the text from production, and the user's labels for a sample of it, to the request."""
    if arguments.labelled is not None and arguments.unlabelled is None:
        raise UserError("--labelled is a sample of --unlabelled. Give that file too.")
    return replace(request, unlabelled=arguments.unlabelled, labelled=arguments.labelled)


def _with_baseline(request: Request, baseline: "AuditResult | str | os.PathLike[str]") -> Request:
    """Add an earlier audit, or the file or folder that holds one, to the request."""
    from shortcut_probe.auditing.result import AuditResult

    if isinstance(baseline, str | os.PathLike):
        name = os.fspath(Path(baseline, "audit.json") if Path(baseline).is_dir() else baseline)
        baseline = AuditResult.load(name)
    else:
        name = baseline.baseline_name
    if baseline.role != request.role:
        raise UserError(
            f"The baseline {name} is of a {baseline.role or 'classifier'}. Give one with the same --role."
        )
    return replace(request, baseline=baseline, baseline_name=name)


def _checked_role(arguments: AuditArguments) -> str | None:
    """Return the model's role, unless it is unknown or comes with an option that only a classifier takes."""
    if arguments.role is None:
        return None
    if arguments.role not in ROLES:
        raise UserError(f"--role is '{arguments.role}'. Choose {' or '.join(ROLES)}, or leave it out.")
    for name, flag in CLASSIFIER_OPTIONS.items():
        value = getattr(arguments, name)
        # A table has no truth value, so only a list is tested for being empty.
        is_empty_list = isinstance(value, list | tuple) and not value
        is_left_out = value is None or value is False or is_empty_list
        if not is_left_out:
            raise UserError(f"{flag} is for a classifier, and not for a {arguments.role}. Leave it out.")
    return arguments.role


def _error_limits(limits: Mapping[Any, Any]) -> dict[str, float]:
    """Return each label's limit on errors, in percent."""
    checked = {}
    for label, limit in limits.items():
        with suppress(ValueError):
            checked[str(label)] = float(str(limit).removesuffix("%"))
        if not 0 <= checked.get(str(label), -1) <= 100:
            raise UserError(f"--max-error: '{limit}' is no percentage. Write it as in {label}=20.")
    return checked


def _checked_limit(fail_above: float | None) -> float | None:
    """Return a gate's limit, unless it is NaN or infinite."""
    if fail_above is not None and not math.isfinite(fail_above):
        raise UserError("--fail-above takes a number of points, such as 10.")
    return fail_above


def _model_options(arguments: ArgumentsWithModel) -> ModelOptions:
    """Check the options for running a model, and turn Python's True and False into what the flags give."""
    if arguments.max_length is not None and arguments.max_length < 8:
        raise UserError("--max-length must be 8 or more.")
    values = {item.name: getattr(arguments, item.name) for item in fields(ModelOptions)}
    if arguments.zero_shot is True:
        values["zero_shot"] = HYPOTHESIS
    elif not arguments.zero_shot:
        values["zero_shot"] = None
    if isinstance(arguments.chat_template, bool):
        values["chat_template"] = ON if arguments.chat_template else OFF
    elif arguments.chat_template not in (None, *CHAT_FORMS):
        raise UserError(
            f"--chat-template takes one of {', '.join(CHAT_FORMS)}. The template itself is the tokenizer's."
        )
    return ModelOptions(**values)


def _read_options(arguments: ReadingArguments) -> ReadOptions:
    """Check the options for reading `data`, and bring them into the form that the reader takes."""
    if arguments.threshold is not None and not math.isfinite(arguments.threshold):
        raise UserError("`threshold` must be a number, such as 0.5.")
    return ReadOptions(
        text=_strings(arguments.text),
        label=",".join(_strings(arguments.label or ())) or None,
        # None stands for the usual markers of a missing label, and an empty list for no marker at all.
        no_label=None if arguments.no_label is None else _strings(arguments.no_label),
        encoding=arguments.encoding,
        part=arguments.part,
        target=arguments.target,
        threshold=arguments.threshold,
    )


def _file_options(arguments: ArgumentsWithModel, role: str) -> dict[str, Any]:
    """Return the fields of `ReadOptions` that the user set for one file alone, such as with `train_text`.

    An option that the command does not have counts as not set.
    """
    text, label, part = (getattr(arguments, f"{role}_{name}", None) for name in ("text", "label", "part"))
    options = {"text": _strings(text or ()), "label": ",".join(_strings(label or ())), "part": part}
    return {name: value for name, value in options.items() if value}


def _strings(values: str | Iterable[Any]) -> list[str]:
    """Return one name, or several values, as a list of strings."""
    if isinstance(values, str):
        return [values]
    return [str(value) for value in values]


def _label_mapping(names: Mapping[Any, Any] | Sequence[Any] | None) -> dict[str, str]:
    """Return the model's name for each of a file's labels. A list names the labels 0, 1 and so on."""
    pairs = names.items() if isinstance(names, Mapping) else enumerate(names or ())
    return {str(file_label): str(model_label) for file_label, model_label in pairs}
