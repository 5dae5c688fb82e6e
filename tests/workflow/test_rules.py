"""The rules are written out for people to read, so they must be held to the registry of stages."""

import re
from pathlib import Path

import pytest

from shortcut_probe import SNAKEFILE
from shortcut_probe.pipeline.registry import REPORT_STAGES, STAGES

MAIN = Path(SNAKEFILE).read_text()
INCLUDED = [Path(SNAKEFILE).with_name(name) for name in re.findall(r'^include: "(.+)"', MAIN, re.MULTILINE)]
TEXT = "\n".join([MAIN, *(file.read_text() for file in INCLUDED)])
# For each rule in order, the first characters of its body.
RULES = dict(re.findall(r"^ *rule (\w+):\n *(...)", TEXT, re.MULTILINE))


def test_each_stage_has_a_rule_of_its_name_in_the_order_of_the_chain():
    assert [name for name in RULES if name in STAGES] == list(STAGES)


def test_each_rule_has_a_docstring():
    assert [name for name, start in RULES.items() if start != '"""'] == []


def test_the_opening_chain_names_every_stage():
    opening = MAIN.split('"""')[1]
    assert set(STAGES) <= set(re.findall(r"\w+", opening))


@pytest.mark.parametrize("stage", [stage for stage in STAGES if stage not in REPORT_STAGES])
def test_a_rules_outputs_are_the_files_that_the_registry_gives_its_stage(stage):
    files = re.findall(rf'"{stage}/{{key}}/(\w+\.\w+)"', TEXT)
    assert files == [*STAGES[stage].files, "manifest.json"]
