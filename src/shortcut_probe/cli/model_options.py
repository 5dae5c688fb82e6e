"""The flags that say how to run a model."""

from argparse import ArgumentParser, Namespace
from typing import Any

from shortcut_probe.models.options import CHAT_FORMS, HYPOTHESIS, ON

OPTIONS = ("tokenizer", "pair_template", "chat_template", "prompt", "zero_shot", "target", "allow_pickle")


def add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("running the model", "Needed only for some kinds of model.").add_argument
    add("--tokenizer", metavar="ID_OR_DIR", help="for a checkpoint that was saved without one")
    add(
        "--pair-template",
        type=_line_breaks,
        metavar="TEXT",
        help="joins a pair, such as '{text}\\n{text_pair}'",
    )
    add(
        "--chat-template",
        nargs="?",
        const=ON,
        choices=CHAT_FORMS,
        help="whether a classifier was trained in its tokenizer's chat template; `generation` adds the "
        "generation prompt (default: each is tried on some rows)",
    )
    add(
        "--prompt",
        type=_line_breaks,
        metavar="TEXT",
        help="for a language model: a question that holds {text}",
    )
    add(
        "--zero-shot",
        nargs="?",
        const=HYPOTHESIS,
        metavar="TEXT",
        help=f"for an NLI model: the hypothesis (default: '{HYPOTHESIS}')",
    )
    add("--target", metavar="LABEL", help="for a multi-label or one-logit model: the label to audit")
    add("--allow-pickle", action="store_true", help="load a pickle, or weights that are not in safetensors")


def model_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in OPTIONS}


def _line_breaks(text: str) -> str:
    return text.replace("\\n", "\n")
