"""The shortcuts that a study can name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shortcut:
    title: str
    version: int
    code: str
    needs_pairs: bool = False
    neutral_ratio: float = 0.0  # at which the cue says nothing about the label


SHORTCUTS = {
    "capitalization": Shortcut(
        "Capitalization", 1, "shortcut_probe.data.shortcuts.capitalization:Capitalization"
    ),
    "speaker_prefix": Shortcut(
        "Speaker prefix", 1, "shortcut_probe.data.shortcuts.speaker_prefix:SpeakerPrefix"
    ),
    "lexical_overlap": Shortcut(
        "Lexical overlap",
        1,
        "shortcut_probe.data.shortcuts.lexical_overlap:LexicalOverlap",
        True,
        neutral_ratio=0.5,
    ),
}
OWN_SHORTCUT = Shortcut("", 1, "shortcut_probe.data.shortcuts.own:OwnCue", neutral_ratio=0.5)
