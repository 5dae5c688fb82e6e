"""The written form of a cue, which `--cue` and config files share: TYPE or TYPE:VALUE."""

import re
from typing import cast

from shortcut_probe.cues.case import CASES, Case
from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.formats import FORMATS, Format, Typo
from shortcut_probe.cues.gender import Gender
from shortcut_probe.cues.headers import Headers
from shortcut_probe.cues.phrases import Bigram, Closing, Opening, Phrase, Punctuation, SpeakerPrefix, Word
from shortcut_probe.cues.pools import Slot, Style, Swap, Synonyms, Terms
from shortcut_probe.cues.rules import Column, Function, Negation, Regex
from shortcut_probe.cues.scales import BOUND, Length, Longer, Overlap
from shortcut_probe.cues.sources import DAY, Since, Sources
from shortcut_probe.cues.tokens import SLOT, spaced
from shortcut_probe.cues.topics import WRITTEN_PLANE, Topic
from shortcut_probe.errors import UserError, suggest

TERMS = r" *[^,/ ][^,/]*(?:, *[^,/ ][^,/]*)*"
# Each kind, the pattern of its value, and an example of one.
KINDS: list[tuple[type[Cue], str, str]] = [
    (Case, "|".join(CASES), "upper"),
    *((kind, r"\s*\S.*", "TEXT") for kind in (Word, Bigram, Phrase, Punctuation, Opening, Closing)),
    (Terms, TERMS, "A,B,C"),
    (Swap, f"{TERMS}/{TERMS}", "A,B/C,D"),
    (Slot, f"{TERMS}/{TERMS} in (opening|closing|phrase):.*{SLOT}.*", f"A,B/C,D in phrase:TEXT {SLOT}"),
    (Style, f"{TERMS}/{TERMS}", "A,B/C,D"),
    (Synonyms, f"{TERMS}/{TERMS}", "A/B"),
    (Headers, f"{TERMS}/{TERMS}", "A,B/C,D"),
    (Gender, "female|male", "female"),
    (Topic, f"[^@/]*[^@/, ][^@/]*(@{WRITTEN_PLANE})?", "A,B,C"),
    (Format, "|".join(FORMATS), "html"),
    (Typo, "", ""),
    (SpeakerPrefix, "", ""),
    (Negation, "", ""),
    (Length, BOUND, "at-least-12"),
    (Overlap, BOUND, "at-most-0.25"),
    (Longer, "", ""),
    (Regex, ".+", "PATTERN"),
    (Column, ".+=.*", "NAME=VALUE"),
    (Sources, r".+=\[.+\]", 'NAME=["A", "B"]'),
    (Since, f".+={DAY}", "NAME=2020-01-31"),
    (Function, ".+", "MODULE:NAME"),
]
SHORT_FORMS = {case: f"case:{case}" for case in CASES}
SHORT_FORMS |= {"capitalization": "case:upper", "overlap": "overlap:at-least-0.75"}


def parse_cue(spec: str, has_pairs: bool) -> Cue:
    """In a pair, a cue is looked for in the second text, unless it starts with first: or both:."""
    place, _, rest = spec.partition(":") if spec.startswith(("first:", "both:regex:")) else ("", "", spec)
    name, _, value = SHORT_FORMS.get(rest, rest).partition(":")
    kind = next((k for k, form, _ in KINDS if k.type == name and re.fullmatch(form, value, re.DOTALL)), None)
    if kind is None:
        forms = [*SHORT_FORMS, *(f"{k.type}:{example}".rstrip(":") for k, _, example in KINDS)]
        raise UserError(f"there is no cue '{spec}'. {suggest(spec, forms)}")
    if kind in (Overlap, Longer) and not has_pairs:
        raise UserError(f"{name} compares two texts, but the file has one. Name two `text` columns.")
    field = "text_pair" if has_pairs and not place else "text"
    if place == "both" or kind in (Overlap, Longer, Function):
        field = BOTH
    if issubclass(kind, Column):
        return kind(value.partition("=")[2], value.partition("=")[0], field=BOTH)
    if kind is Topic:
        return Topic(_terms(value.partition("@")[0]), value.partition("@")[2], field=BOTH)
    if issubclass(kind, Word):
        return kind(spaced(value), spellings=(value.strip(),), field=field)
    if kind is Slot:
        value, frame = re.split(" in (?=(?:opening|closing|phrase):)", value, maxsplit=1)
        return Slot(
            _terms(value), field=field, frame=cast(Word, parse_cue(f"{place}:{frame}".lstrip(":"), has_pairs))
        )
    if kind in (Terms, Swap, Style, Synonyms, Headers):
        return kind(_terms(value), field=field)
    try:
        re.compile(value if kind is Regex else "")
    except (re.error, RecursionError, OverflowError) as error:
        raise UserError(f"{spec} is not a regular expression ({error}).") from None
    return kind(value, field=field)


def _terms(value: str) -> str:
    return re.sub("[^,/]+", lambda term: spaced(term[0]), value)
