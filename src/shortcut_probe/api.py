"""The functions that the commands are a thin layer on. docs/python.md describes them."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from inspect import signature
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from shortcut_probe.data.reading.labelled import read_any_labels
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.data.reading.targets import for_target
from shortcut_probe.errors import UserError
from shortcut_probe.models.options import CHAT_FORMS, HYPOTHESIS, OFF, ON, ModelOptions

if TYPE_CHECKING:
    from shortcut_probe.auditing.request import Request
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.discovery.scan.result import ScanResult
    from shortcut_probe.repairing.comparison import Comparison
    from shortcut_probe.repairing.result import RepairResult

Names = str | Sequence[str]


def scan(
    data: Any,
    *,
    top: int = 20,
    words: str | os.PathLike[str] | None = None,
    topics: bool = True,
    text: Names = (),
    label: Names | None = None,
    no_label: Names | None = None,
    encoding: str | None = None,
    part: str | None = None,
    threshold: float | None = None,
    target: str | None = None,
) -> "ScanResult":
    """Rank the cues that predict the label. This needs no model.

    `data` is a path, a hub id, a polars or pandas frame, or a `datasets.Dataset`. `text` and `label` name its
    columns, where that is not plain. `words` names a CSV file for the table of every word. `topics=False`
    skips topics and sources, and so spares the sentence encoder's time.
    """
    given = SimpleNamespace(**locals())
    if top < 1:
        raise UserError(f"--top is {top}. Make it 1 or more.")
    file = read_any_labels(data, _read_options(given))
    if words is not None and Path(words).resolve() == Path(file.name).resolve():
        raise UserError(f"--words would overwrite {file.name}. Name another file.")
    # Only now, so that a refusal does not wait for them.
    from shortcut_probe.discovery.scan.result import ScanResult
    from shortcut_probe.discovery.scan.word_table import write_words

    result = ScanResult.of(for_target(file, target) if target else file, top, topics)
    if words is not None:
        write_words(result.words(), words)
    return result


def audit(
    model: Any,
    data: Any,
    *,
    train: Any = None,
    unlabelled: Any = None,
    labelled: Any = None,
    challenge: Any = None,
    cues: Names | None = (),
    out: str | os.PathLike[str] | None = None,
    labels: Mapping[Any, Any] | None = None,
    challenge_labels: Mapping[Any, Any] | None = None,
    family: str | None = None,
    expected: str | os.PathLike[str] | Sequence[str] | None = None,
    terms: Any = None,
    slices: Names = (),
    tokenizer: Any = None,
    pair_template: str | None = None,
    chat_template: str | bool | None = None,
    prompt: str | None = None,
    zero_shot: str | bool | None = None,
    target: str | None = None,
    max_rows: int = 2000,
    max_length: int | None = None,
    max_calls: int | None = None,
    fail_above: float | None = None,
    baseline: "AuditResult | str | os.PathLike[str] | None" = None,
    seed: int = 0,
    allow_pickle: bool = False,
    text: Names = (),
    label: Names | None = None,
    no_label: Names | None = None,
    encoding: str | None = None,
    part: str | None = None,
    threshold: float | None = None,
    train_text: Names = (),
    train_label: Names | None = None,
    train_part: str | None = None,
    challenge_text: Names = (),
    challenge_label: Names | None = None,
    challenge_part: str | None = None,
    unlabelled_text: Names = (),
    unlabelled_part: str | None = None,
) -> "AuditResult":
    """Find the shortcuts that a classifier leans on, and whether the fault is in its head or its encoder.

    `model` is a folder or hub id, a loaded model with its `tokenizer`, a pipeline, an object with
    `predict`, or a function from a list of texts to their labels or probabilities. `data` holds
    labelled rows that it was not trained on, and `train` those that it was, in any form that `scan` takes.
    `unlabelled` is text from production, and `labelled` the rows of it that an audit asked you to label.
    Nothing is written unless `out` names a folder. With `fail_above` or a `baseline`, which is an earlier
    audit, the result's `exit_code()` is that of a gate. The other arguments are the command's flags.
    """
    given = dict(locals())
    from shortcut_probe.auditing.run import run_audit

    return run_audit(_request(given))


def repair(
    model: Any,
    data: Any,
    *,
    base: str | os.PathLike[str] | None = None,
    audit: "AuditResult | str | os.PathLike[str] | None" = None,
    steps: Names | None = None,
    lora: int = 0,
    epochs: int | None = None,
    learning_rate: float | None = None,
    **options: Any,
) -> "RepairResult":
    """Repair a classifier's shortcuts, and score the new model on rows that the repair never saw.

    It repairs the shortcuts of `audit` and the named `cues`. With neither, it runs an audit first. `base` is
    the pretrained model that `model` was fine-tuned from. The `options` are those of `audit`, such as
    `train`, `unlabelled`, `cues` and `out`. Without `out`, the files are in a temporary folder while the
    result lives.
    """
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.repairing.options import RepairOptions
    from shortcut_probe.repairing.run import run_repair

    if "fail_above" in options:
        raise TypeError("Only audit and compare take the argument 'fail_above'.")
    own = RepairOptions(os.fspath(base) if base else None, _strings(steps or ()), lora, epochs, learning_rate)
    found = AuditResult.load(audit) if isinstance(audit, str | os.PathLike) else audit
    return run_repair(_request_like_audit(model, data, options, ()), own, found)


def compare(a: Any, b: Any, data: Any, **options: Any) -> "Comparison":
    """Score two classifiers on the same rows and cues, with paired intervals for their differences.

    Without `cues`, both are audited, and the shortcuts of either are compared. The `options` are those of
    `audit`. Give a loaded model with its tokenizer, as a tuple.
    """
    from shortcut_probe.repairing.comparison import run_comparison

    return run_comparison(_request_like_audit(a, data, options, ("unlabelled", "labelled")), b)


def _request_like_audit(model: Any, data: Any, options: dict[str, Any], refused: Sequence[str]) -> "Request":
    own = ("challenge", "family", "slices", "max_calls", "baseline", *refused)
    if unwanted := {name for name in options if name.startswith(own)}:
        raise TypeError(f"Only audit takes the argument '{min(unwanted)}'.")
    arguments = signature(audit).bind(model, data, **options)
    arguments.apply_defaults()
    return _request(arguments.arguments)


def _request(arguments: dict[str, Any]) -> "Request":
    from shortcut_probe.auditing.policy import POLICY
    from shortcut_probe.auditing.request import Request
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.cues.kinds import kinds_with
    from shortcut_probe.data.reading.lines import read_lines

    given = SimpleNamespace(**arguments)
    if given.max_rows < 20 or (given.max_length is not None and given.max_length < 8):
        raise UserError("--max-rows must be 20 or more, and --max-length 8 or more.")
    if given.fail_above is not None and not math.isfinite(given.fail_above):
        raise UserError("--fail-above takes a number of points, such as 10.")
    if not 0 <= given.seed < 2**32:
        raise UserError(f"--seed is {given.seed}. Make it a whole number from 0 to {2**32 - 1}.")
    if given.labelled is not None and given.unlabelled is None:
        raise UserError("--labelled is a sample of --unlabelled. Give that file too.")
    baseline = given.baseline
    baseline_name = None
    if isinstance(baseline, str | os.PathLike):
        baseline_name = os.fspath(Path(baseline, "audit.json") if Path(baseline).is_dir() else baseline)
        baseline = AuditResult.load(baseline_name)
    elif baseline:
        baseline_name = str(baseline._file or "an earlier audit")
    given.zero_shot = HYPOTHESIS if given.zero_shot is True else given.zero_shot or None
    if isinstance(given.chat_template, bool):
        given.chat_template = ON if given.chat_template else OFF
    if given.chat_template not in (None, *CHAT_FORMS):
        raise UserError(
            f"--chat-template takes one of {', '.join(CHAT_FORMS)}. The template itself is the tokenizer's."
        )
    is_file = isinstance(given.expected, str | os.PathLike)
    return Request(
        model=given.model,
        data=given.data,
        out=None if given.out is None else Path(given.out),
        train=given.train,
        unlabelled=given.unlabelled,
        labelled=given.labelled,
        challenge=given.challenge,
        cues=_strings(given.cues or ()),
        family=given.family,
        expected=read_lines(given.expected) if is_file else list(given.expected or ()),
        kinds=kinds_with(given.terms),
        slices=_strings(given.slices),
        labels=_mapping(given.labels),
        challenge_labels=_mapping(given.challenge_labels),
        options=_read_options(given),
        own_options={role: _own_options(arguments, role) for role in ("train", "challenge", "unlabelled")},
        model_options=ModelOptions(**{item.name: getattr(given, item.name) for item in fields(ModelOptions)}),
        max_rows=given.max_rows,
        max_calls=given.max_calls,
        seed=given.seed,
        fail_above=POLICY.notable if baseline and given.fail_above is None else given.fail_above,
        baseline=baseline,
        baseline_name=baseline_name,
    )


def _read_options(given: SimpleNamespace) -> ReadOptions:
    if given.threshold is not None and not math.isfinite(given.threshold):
        raise UserError("`threshold` must be a number, such as 0.5.")
    no_label = None if given.no_label is None else _strings(given.no_label)
    label = ",".join(_strings(given.label or ())) or None
    return ReadOptions(
        _strings(given.text), label, no_label, given.encoding, given.part, given.target, given.threshold
    )


def _own_options(arguments: dict[str, Any], role: str) -> dict[str, Any]:
    text, label, part = (arguments.get(f"{role}_{name}") for name in ("text", "label", "part"))
    own = {"text": _strings(text or ()), "label": ",".join(_strings(label or ())), "part": part}
    return {name: value for name, value in own.items() if value}


def _strings(values: str | Iterable[Any]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _mapping(names: Mapping[Any, Any] | Sequence[Any] | None) -> dict[str, str]:
    """A list names the labels 0, 1 and so on."""
    items = names.items() if isinstance(names, Mapping) else enumerate(names or ())
    return {str(ours): str(theirs) for ours, theirs in items}
