"""What every kind of cue in the registry must do."""

import subprocess
import sys

import pytest

from shortcut_probe.cues.registry import KINDS, parse_cue

EXAMPLE_SPECS = [f"{syntax.kind.type}:{syntax.example}".rstrip(":") for syntax in KINDS]


@pytest.mark.parametrize("prefix", ["", "first:"])
@pytest.mark.parametrize("spec", EXAMPLE_SPECS)
def test_a_cue_is_parsed_back_from_its_own_spec(spec, prefix):
    """Stored audits hold only the spec, so a repair must get the same cue back from it."""
    cue = parse_cue(prefix + spec, has_pairs=True)
    assert parse_cue(cue.spec(has_pairs=True), has_pairs=True) == cue


@pytest.mark.parametrize(
    ("question", "types"),
    [
        ("is_letter_case", {"case"}),
        ("is_topic", {"topic"}),
        ("is_column", {"column", "sources", "since"}),
        ("is_group", {"topic", "column", "sources", "since"}),
    ],
)
def test_each_question_is_answered_yes_by_just_these_kinds(question, types):
    cues = [parse_cue(spec, has_pairs=True) for spec in EXAMPLE_SPECS]
    assert {cue.type for cue in cues if getattr(cue, question)} == types


def test_importing_the_cues_loads_neither_torch_nor_transformers():
    program = (
        "import sys, shortcut_probe.cues.shortcuts, shortcut_probe.cues.text.corpus\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
