"""What the user asked of an audit, a repair or a comparison, once `api.py` has checked it.

The user may give up to five files, and the rest of the package knows each by its role: "data", "train",
"challenge", "unlabelled" or "labelled". `inputs.py` reads them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.models.options import ModelOptions

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult
    from shortcut_probe.cues.term_lists import TermLists

DEFAULT_MAX_ROWS = 2000
DEFAULT_TO_LABEL = 50


@dataclass(frozen=True)
class Request:
    """The model, the files and the options of one run. A file is a path, a hub id or a table in memory."""

    model: Any  # as the user gave it: a path, a hub id, a loaded model or a function
    data: Any  # labelled rows that the model was not trained on
    out: Path | None = None  # None writes nothing
    train: Any = None  # the model's training rows
    unlabelled: Any = None  # text from production
    labelled: Any = None  # the user's labels for some of that text
    to_label: int = DEFAULT_TO_LABEL  # about how many rows of production the user is asked to label
    challenge: Any = None  # rows that were made to defeat a shortcut
    cues: Sequence[str] = ()  # cues that the user named, such as "word:TEXT"
    family: str | None = None  # a column of templates, each of which is held out whole
    expected: Sequence[str] = ()  # cues that the user accepts as honest evidence
    kinds: "TermLists" = field(default_factory=dict)  # lists of terms that can be swapped for one another
    slices: Sequence[str] = ()  # columns for whose values error rates are reported
    labels: Mapping[str, str] = field(default_factory=dict)  # a file's name for a label -> the model's
    challenge_labels: Mapping[str, str] = field(default_factory=dict)  # the same for the challenge file
    options: ReadOptions = field(default_factory=ReadOptions)  # how to read `data`
    # A file's role -> the fields of `options` that the user set for that file alone.
    own_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    model_options: ModelOptions = field(default_factory=ModelOptions)
    max_rows: int = DEFAULT_MAX_ROWS  # the most rows of each file that the model is scored on
    max_calls: int | None = None  # the most texts that the model may be asked about
    seed: int = 0
    fail_above: float | None = None  # a gate's limit, in points of accuracy; None if there is no gate
    max_error: Mapping[str, float] = field(default_factory=dict)  # a gate's limits by label, in percent
    allows_one_class: bool = False  # in `data`, which for a guardrail may hold only harmless texts
    role: str | None = None  # "judge" or "scorer"; None for a classifier
    baseline: "AuditResult | None" = None  # an earlier audit, whose shortcuts are already known
    baseline_name: str | None = None  # the baseline's file, for messages
