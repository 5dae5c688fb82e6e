"""Turn the dataclasses of `arguments.py` into command-line flags, and parsed flags into Python keywords.

The parser is given no defaults. Its result holds only the flags that the user typed, and the dataclass
supplies the rest.
"""

import re
import shlex
from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import Field, fields
from typing import Any

from shortcut_probe.arguments import LABEL_PAIRS, LIMIT_PAIRS, ReadingArguments
from shortcut_probe.errors import UserError

PAIR_EXAMPLES = {LABEL_PAIRS: "0=negative", LIMIT_PAIRS: "safe=20"}


def add_flags(parser: ArgumentParser, arguments_class: type, command: str) -> None:
    """Add a flag for each field of the class, with a section of `--help` for each of its base classes."""
    sections = {}
    for base in reversed(arguments_class.__bases__):
        section = parser.add_argument_group(vars(base)["HEADING"])
        for option in fields(base):
            sections[option.name] = section
    for option in _ordered_fields(arguments_class):
        settings = _argparse_settings(option, command)
        section_or_parser = sections.get(option.name, parser)
        flag = _flag(option)
        if flag is None:
            section_or_parser.add_argument(option.name, **settings)
        else:
            section_or_parser.add_argument(flag, dest=option.name, default=SUPPRESS, **settings)


def _ordered_fields(arguments_class: type) -> list[Field[Any]]:
    """Return the fields in the order of the Python signature, which starts with the models and the data."""
    return sorted(fields(arguments_class), key=lambda option: bool(option.kw_only))


def _flag(option: Field[Any]) -> str | None:
    """Return the flag that sets a field, such as --max-rows, or None for a positional argument."""
    return option.metadata.get("flag", "--" + option.name.replace("_", "-"))


def _argparse_settings(option: Field[Any], command: str) -> dict[str, Any]:
    """Return the keywords for `add_argument`: those that the field declares, and those its type implies."""
    settings = {
        name: value[command] if isinstance(value, dict) else value
        for name, value in option.metadata.items()
        if name != "flag"
    }
    if option.type is bool:
        return {"action": "store_false" if option.default else "store_true", "help": settings["help"]}
    for number_type in (int, float):
        if option.type in (number_type, number_type | None):
            settings["type"] = number_type
    if option.type is int:
        settings["help"] += f" (default: {option.default})"
    return settings


def keywords(parsed: Namespace, arguments_class: type) -> dict[str, Any]:
    """Return the flags that the user typed, as keyword arguments for the command's Python function."""
    values = {}
    for option in fields(arguments_class):
        if option.name in parsed:
            value = getattr(parsed, option.name)
            if option.metadata["metavar"] in PAIR_EXAMPLES:
                value = _label_mapping(value, option)
            values[option.name] = value
    return values


def _label_mapping(pairs: list[str], option: Field[Any]) -> dict[str, str]:
    """Turn pairs such as "0=negative" into a dict. A file's label may itself contain an equals sign."""
    mapping = {}
    for pair in pairs:
        file_label, equals_sign, model_label = pair.rpartition("=")
        if not equals_sign:
            form = option.metadata["metavar"]
            raise UserError(f"{_flag(option)}: write '{pair}' as {form}, such as {PAIR_EXAMPLES[form]}.")
        mapping[file_label] = model_label
    return mapping


def as_flags(values: dict[str, Any], arguments_class: type) -> list[str]:
    """Return the flags that would be parsed into these values, each with its value, quoted for a shell.

    A value that the class has no field for is left out. The class must have no positional argument.
    """
    words = []
    for option in _ordered_fields(arguments_class):
        if option.name not in values:
            continue
        flag = str(_flag(option))
        value = values[option.name]
        if value is True:
            words.append(flag)
        elif isinstance(value, list):
            words.append(shlex.join([flag, *value]))
        else:
            text = str(value).replace("\n", "\\n")
            separator = "=" if text.startswith("-") else " "  # or argparse would take the value for a flag
            words.append(flag + separator + shlex.quote(text))
    return words


def with_flag_names(message: str) -> str:
    """Write each option for reading a file as its flag, so that `no_label` becomes --no-label.

    Messages put those options in backticks, since they also reach users of Python and of a study's config.
    That includes the options for one file alone, such as `train_label`.
    """
    names = "|".join(option.name for option in fields(ReadingArguments))
    in_backticks = rf"`((?:train_|challenge_|unlabelled_)?(?:{names}))`"
    return re.sub(in_backticks, lambda match: "--" + match[1].replace("_", "-"), message)
