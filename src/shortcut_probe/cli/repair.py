"""Repair a classifier's shortcuts, and prove it on rows that the repair never saw."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from shortcut_probe.cli.audit_options import (
    PRODUCTION,
    add_audit_options,
    add_production_options,
    audit_options,
    print_result,
)
from shortcut_probe.repairing.options import STEPS

OPTIONS = ("audit", "base", "steps", "lora", "epochs", "learning_rate", *PRODUCTION)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", required=True, metavar="MODEL", help="a folder or hub id, an adapter, or module:function")
    add("--out", required=True, type=Path, metavar="DIR", help="for the model, train.csv and the report")
    add("--base", metavar="ID_OR_DIR", help="the pretrained model that it was fine-tuned from")
    add("--audit", metavar="DIR", help="a finished audit whose shortcuts to repair (default: run one)")
    add_audit_options(parser, cue_help="repair these, and those of --audit if it is given")
    add_production_options(parser)
    add = parser.add_argument_group(
        "training", "The defaults follow from the model and the rows."
    ).add_argument
    add("--steps", nargs="+", metavar="STEP", help=f"try only these of: {', '.join(STEPS)}")
    add("--lora", type=int, nargs="?", const=16, default=0, metavar="RANK", help="train with LoRA (rank: 16)")
    add("--epochs", type=int, metavar="N")
    add("--learning-rate", type=float, metavar="RATE")


def run(arguments: Namespace) -> int:
    from shortcut_probe.api import repair

    own = {name: getattr(arguments, name) for name in OPTIONS}
    result = repair(arguments.model, **audit_options(arguments), **own)
    print_result(result)
    files = {
        "Model": result.model_folder or result.model_file,
        "Corrected training rows": result.train_file,
        "Rows to label": result.to_label_file,
    }
    for title, path in files.items():
        if path:
            print(f"{title}: {path}")
    print(f"Report: {arguments.out / 'repair.html'}")
    return result.exit_code
