"""The options of `scan`, `audit`, `repair` and `compare`, declared once for Python and the command line.

Each command has a dataclass at the end of this file. Its fields are the command's options, and its base
classes are groups of options, most of which it shares with other commands. `api.py` makes the dataclass the
signature of the Python function, and `cli/flags.py` makes each field a flag and each group a section of
`--help`, under the group's HEADING. In both, the last base class comes first.

To add an option, add a field here, and read it in `api.py`. Every start of the command imports this module,
so it must stay quick to import.
"""

# ruff: noqa: RUF009 (`option` returns a dataclass field, which the linter cannot tell)

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from shortcut_probe.auditing.reading.request import DEFAULT_MAX_ROWS, DEFAULT_TO_LABEL
from shortcut_probe.models.options import CHAT_FORMS, HYPOTHESIS, ON, ROLES
from shortcut_probe.repairing.options import STEPS

if TYPE_CHECKING:
    from shortcut_probe.auditing.result import AuditResult

Value = TypeVar("Value")
Names = str | Sequence[str]  # one name, or several
FilePath = str | os.PathLike[str]

DEFAULT_LORA_RANK = 16
LABEL_PAIRS = "FILE=MODEL"  # how the command line writes each entry of a mapping between labels
LIMIT_PAIRS = "LABEL=PERCENT"  # and each entry of --max-error
MODEL_HELP = "a model's folder or hub id, an adapter, a server's URL, or a Python function as module:function"
# The required arguments have no default, so they are plain fields with the metadata that `option` would make.
MODEL_FLAG = {"help": MODEL_HELP, "metavar": "MODEL", "required": True}
DATA_FLAG = {"help": "labelled rows that the model was not trained on", "metavar": "FILE", "required": True}


def option(default: Value, metavar: str | None, help: str | dict[str, str], **settings: Any) -> Value:
    """Declare a keyword argument, together with the flag that sets it.

    The flag is the field's name with hyphens, unless `flag=` gives another, or None for a positional
    argument. The field's type tells argparse whether the flag is a switch or takes a number, and the other
    `settings` go to `add_argument`. A help text or setting that differs between commands is a dict with an
    entry for each command.
    """
    return field(default=default, metadata={"metavar": metavar, "help": help, **settings})


def _with_line_breaks(text: str) -> str:
    """Turn each backslash-n into a line break, since a real one is hard to type in a shell."""
    return text.replace("\\n", "\n")


@dataclass(kw_only=True)
class ReadingArguments:
    """How to read the labelled rows. All four commands take these options."""

    HEADING = "reading the data (needed only where a file is ambiguous)"

    text: Names = option((), "COL", "the text column, or the two columns of a pair", nargs="+")
    label: Names | None = option(
        None, "COL", "the label column, by name, dotted path or number; or A,B,C if each label has a column"
    )
    no_label: Names | None = option(None, "VALUE", "the values that mean 'no gold label'", nargs="*")
    encoding: str | None = option(None, "NAME", "the file's encoding, such as cp1250 (default: detect it)")
    part: str | None = option(
        None, "PART", "a sheet, a JSON key, a subfolder, a file in a zip, or a data set's [CONFIG/]SPLIT"
    )
    threshold: float | None = option(None, "X", "for a label that is a score: X or more is class 1")
    target: str | None = option(
        None, "LABEL", "for multi-label data, or a model with one logit: the label to set against its absence"
    )


@dataclass(kw_only=True)
class ModelArguments:
    """How to load and run a model. Each field has a namesake in `ModelOptions`."""

    HEADING = "running the model (needed only for some kinds of model)"

    tokenizer: Any = option(None, "ID_OR_DIR", "the tokenizer, for a checkpoint that was saved without one")
    max_length: int | None = option(None, "N", "cut each row to N tokens (default: the model's own limit)")
    pair_template: str | None = option(
        None, "TEXT", "how to join a pair of texts, such as '{text}\\n{text_pair}'", type=_with_line_breaks
    )
    chat_template: str | bool | None = option(
        None,
        None,
        "whether the classifier was trained in its tokenizer's chat template; `generation` also adds the "
        "generation prompt (default: each form is tried on some rows)",
        nargs="?",
        const=ON,
        choices=CHAT_FORMS,
    )
    prompt: str | None = option(
        None,
        "TEXT",
        "for a language model: a question with {text}, or for a judge with {prompt}, {first} and {second}",
        type=_with_line_breaks,
    )
    zero_shot: str | bool | None = option(
        None,
        "TEXT",
        f"use an NLI model as a zero-shot classifier, with this hypothesis (default: '{HYPOTHESIS}')",
        nargs="?",
        const=HYPOTHESIS,
    )
    allow_pickle: bool = option(False, None, "load a pickle, or weights that are not in safetensors")
    model_name: str | None = option(
        None,
        "NAME",
        "for an OpenAI-compatible server: the model to ask. The key is read from OPENAI_API_KEY.",
    )


@dataclass(kw_only=True)
class MeasuringArguments:
    """What to measure, and where to write the result. `audit`, `repair` and `compare` take these options."""

    HEADING = "what to measure, and where to write it"

    out: FilePath | None = option(
        None,
        "DIR",
        {
            "audit": "the folder for the report, a new head and the cache",
            "repair": "the folder for the new model, train.csv and the report",
            "compare": "the folder for compare.html, compare.json and the cache",
        },
        type=Path,
        required={"audit": True, "repair": True, "compare": False},
    )
    train: Any = option(None, "FILE", "the rows that the model was trained on")
    cues: Names | None = option(
        (),
        "CUE",
        {
            "audit": "cues to test besides those that the audit finds, such as upper or word:TEXT",
            "repair": "cues to repair, such as upper or word:TEXT, besides any shortcuts of --audit",
            "compare": "cues to compare, such as upper or word:TEXT (default: the shortcuts of either model)",
        },
        flag="--cue",
        nargs="+",
        action="extend",
    )
    expected: FilePath | Sequence[str] | None = option(
        None, "FILE", "cues that you accept as honest evidence, one a line"
    )
    terms: Any = option(
        None,
        "FILE",
        "your own lists of terms to swap for one another, one a line",
        nargs="+",
        action="extend",
    )
    labels: Mapping[Any, Any] | None = option(
        None, LABEL_PAIRS, "the model's name for each of the file's labels, such as 0=negative", nargs="+"
    )
    max_rows: int = option(DEFAULT_MAX_ROWS, "N", "score the model on at most N rows of each file")
    seed: int = option(0, "N", "the seed for sampling rows and for the intervals")
    train_text: Names = option((), "COL", "--text for --train, where it differs from --data", nargs="+")
    train_label: Names | None = option(None, "COL", "--label for --train, where it differs from --data")
    train_part: str | None = option(None, "PART", "--part for --train, where it differs from --data")


@dataclass(kw_only=True)
class ProductionArguments:
    """The text that the model meets once it is deployed. `audit` and `repair` take these options."""

    HEADING = "text from production"

    unlabelled: Any = option(None, "FILE", "text from production, with no labels")
    labelled: Any = option(None, "FILE", "the rows that you were asked to label, with their labels filled in")
    unlabelled_text: Names = option((), "COL", "--text for --unlabelled", nargs="+")
    unlabelled_part: str | None = option(None, "PART", "--part for --unlabelled")


@dataclass(kw_only=True)
class ChallengeArguments:
    """A second labelled file, on which a model that leans on a shortcut does badly. Only `audit` takes it."""

    HEADING = "a challenge set"

    challenge: Any = option(None, "FILE", "rows that were made to defeat a shortcut, such as HANS")
    challenge_labels: Mapping[Any, Any] | None = option(
        None, LABEL_PAIRS, "--labels for --challenge", nargs="+"
    )
    challenge_text: Names = option(
        (), "COL", "--text for --challenge, where it differs from --data", nargs="+"
    )
    challenge_label: Names | None = option(
        None, "COL", "--label for --challenge, where it differs from --data"
    )
    challenge_part: str | None = option(None, "PART", "--part for --challenge, where it differs from --data")


@dataclass(kw_only=True)
class GateArguments:
    """The limit that turns a result into an exit code for CI. `audit` and `compare` take it."""

    HEADING = "failing a CI job"

    fail_above: float | None = option(
        None,
        "N",
        {
            "audit": "exit with 1 if a shortcut's gap in accuracy is surely over N points or the challenge "
            "set fails, and with 3 if the audit is inconclusive",
            "compare": "exit with 1 if a cue's gap in accuracy is surely N points larger in B than in A",
        },
    )


@dataclass
class ScanArguments(ReadingArguments):
    """Everything that `scan` takes."""

    data: Any = field(
        metadata={
            "flag": None,
            "metavar": "file",
            "help": "a table, a labelling tool's export, a folder for each class, or a hub id",
        }
    )
    _: KW_ONLY
    top: int = option(20, "N", "how many cues to show")
    words: FilePath | None = option(
        None, "FILE.csv", "write a table of every word that is in at least five rows, with its suspicion"
    )
    topics: bool = option(True, None, "skip topics and sources, which saves some seconds", flag="--no-topics")


@dataclass
class AuditArguments(
    ReadingArguments,
    ModelArguments,
    ChallengeArguments,
    ProductionArguments,
    GateArguments,
    MeasuringArguments,
):
    """Everything that `audit` takes."""

    model: Any = field(metadata=MODEL_FLAG)
    data: Any = field(metadata=DATA_FLAG)
    _: KW_ONLY
    role: str | None = option(
        None,
        None,
        "for rows of a prompt and two answers: whether the model picks the better one, or scores each",
        choices=ROLES,
    )
    max_error: Mapping[Any, Any] | None = option(
        None,
        LIMIT_PAIRS,
        "exit with 1 if the model is surely wrong on more than this share of a label's rows, such as safe=20",
        nargs="+",
        action="extend",
    )
    baseline: "AuditResult | FilePath | None" = option(
        None, "OLD", "an earlier audit: fail only on a shortcut that is new or has grown since then"
    )
    slices: Names = option(
        (),
        "COL",
        "report error rates for each value of these columns",
        flag="--slice",
        nargs="+",
        action="extend",
    )
    max_calls: int | None = option(None, "N", "ask the model about at most N texts")
    to_label: int = option(DEFAULT_TO_LABEL, "N", "ask for the labels of about N rows of --unlabelled")
    family: str | None = option(
        None, "COL", "a column of templates, each of which is held out whole (default: subcase)"
    )


@dataclass
class RepairArguments(ReadingArguments, ModelArguments, ProductionArguments, MeasuringArguments):
    """Everything that `repair` takes."""

    model: Any = field(metadata=MODEL_FLAG)
    data: Any = field(metadata=DATA_FLAG)
    _: KW_ONLY
    base: FilePath | None = option(None, "ID_OR_DIR", "the pretrained model that yours was fine-tuned from")
    audit: "AuditResult | FilePath | None" = option(
        None, "DIR", "a finished audit whose shortcuts to repair (default: run one, unless --cue is given)"
    )
    steps: Names | None = option(None, "STEP", f"try only these steps, from: {', '.join(STEPS)}", nargs="+")
    lora: int = option(
        0,
        "RANK",
        f"train with LoRA of this rank; the flag alone means {DEFAULT_LORA_RANK}, and 0 means no LoRA",
        nargs="?",
        const=DEFAULT_LORA_RANK,
    )
    epochs: int | None = option(None, "N", "epochs of training (default: chosen from the model and the rows)")
    learning_rate: float | None = option(
        None, "RATE", "the learning rate (default: chosen from the model and the rows)"
    )


@dataclass
class CompareArguments(ReadingArguments, ModelArguments, GateArguments, MeasuringArguments):
    """Everything that `compare` takes."""

    a: Any = field(metadata={"flag": None, "metavar": "A", "help": MODEL_HELP})
    b: Any = field(metadata={"flag": None, "metavar": "B", "help": "the model to compare with A"})
    data: Any = field(metadata=DATA_FLAG)
