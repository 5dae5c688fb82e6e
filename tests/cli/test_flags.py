"""Each option is declared once, and serves both as a flag and as a keyword of the Python function."""

import inspect
import shlex

import polars as pl
import pytest

import shortcut_probe
from shortcut_probe.arguments import RepairArguments
from shortcut_probe.auditing.reading.inputs import read_files
from shortcut_probe.auditing.reading.request import Request
from shortcut_probe.cli import _parser, main
from shortcut_probe.cli.api_commands import _repair_command
from shortcut_probe.cli.flags import keywords
from shortcut_probe.data.reading.options import ReadOptions


@pytest.mark.parametrize(
    ("command", "positional", "default"),
    [
        ("scan", ["data"], ("top", 20)),
        ("audit", ["model", "data"], ("max_rows", 2000)),
        ("repair", ["model", "data"], ("lora", 0)),
        ("compare", ["a", "b", "data"], ("seed", 0)),
    ],
)
def test_python_sees_each_parameter_with_its_type_and_default(command, positional, default):
    parameters = inspect.signature(getattr(shortcut_probe, command)).parameters
    assert [name for name, item in parameters.items() if item.kind != item.KEYWORD_ONLY] == positional
    name, value = default
    assert (parameters[name].annotation, parameters[name].default) == (int, value)


@pytest.mark.parametrize(
    ("command", "keyword"),
    [("repair", "fail_above"), ("repair", "challenge"), ("compare", "unlabelled"), ("compare", "baseline")],
)
def test_an_option_of_another_command_is_refused(command, keyword):
    models = ["a", "b"] if command == "compare" else ["a"]
    with pytest.raises(TypeError, match=keyword):
        getattr(shortcut_probe, command)(*models, "data.csv", **{keyword: 1})


def test_the_repair_that_an_audit_suggests_reads_the_files_and_runs_the_model_as_the_audit_did():
    shared = (
        r"--model 'my model' --data=-d.csv --train t.csv --labels a=b=neg 1=pos --no-label --threshold 0 "
        r"--pair-template '{text}\n{text_pair}' --zero-shot --allow-pickle --terms a --terms b --seed 3 "
        "--unlabelled u.csv --train-text one two"
    )
    audit_only = "--cue upper --slice source --fail-above 5 --challenge c.csv"
    audit_flags = _parser().parse_args(shlex.split(f"audit {shared} {audit_only} --out found"))
    _, *suggested = shlex.split(_repair_command(audit_flags))
    expected = shlex.split(f"repair {shared} --audit found --out found/repair")

    values = keywords(_parser().parse_args(suggested), RepairArguments)
    assert values == keywords(_parser().parse_args(expected), RepairArguments)
    assert values["labels"] == {"a=b": "neg", "1": "pos"}
    assert values["pair_template"] == "{text}\n{text_pair}"


def test_a_label_without_the_models_name_for_it_is_explained(capsys):
    assert main(["audit", "--model=m", "--data=d", "--out=o", "--challenge-labels", "0"]) == 2
    assert "--challenge-labels: write '0' as FILE=MODEL" in capsys.readouterr().err


def test_a_file_loses_only_the_shared_options_that_do_not_fit_it():
    texts = [f"the text number {number}" for number in range(20)]
    labels = ["pos", "neg"] * 10
    data = pl.DataFrame({"body": texts, "verdict": labels})
    challenge = pl.DataFrame({"text": texts, "label": ["a"] * 10 + ["b"] * 10, "verdict": labels})
    options = ReadOptions(text=["body"], label="verdict")
    file = read_files(Request("model", data, challenge=challenge, options=options))["challenge"]
    assert (file.text_columns, file.label_column) == (["text"], "verdict")
    assert "`text` does not fit this file, and was not used for it." in file.notes
