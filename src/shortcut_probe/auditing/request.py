"""What the user asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shortcut_probe.cues.kinds import Kinds
from shortcut_probe.data.reading.options import ReadOptions
from shortcut_probe.models.options import ModelOptions

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult


@dataclass(frozen=True)
class Request:
    model: Any
    data: Any
    out: Path | None = None
    train: Any = None
    unlabelled: Any = None
    labelled: Any = None
    challenge: Any = None
    cues: Sequence[str] = ()
    family: str | None = None
    expected: Sequence[str] = ()  # the user's rulings
    kinds: Kinds = field(default_factory=dict)
    slices: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)  # the file's name -> the model's
    challenge_labels: Mapping[str, str] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)
    own_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by the file's role
    model_options: ModelOptions = field(default_factory=ModelOptions)
    max_rows: int = 2000
    max_calls: int | None = None
    seed: int = 0
    fail_above: float | None = None
    baseline: "AuditResult | None" = None
    baseline_name: str | None = None  # its file
