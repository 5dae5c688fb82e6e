"""The list of the kinds of cue, and the parser of a spec, which is a cue's written form.

`--cue`, config files and stored audits all write a cue as TYPE or TYPE:VALUE. `Cue.spec` writes that form,
and `parse_cue` reads it.
"""

import re
from typing import NamedTuple, cast

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.kinds.columns import ISO_DAY, Column, Since, Sources
from shortcut_probe.cues.kinds.headers import Headers
from shortcut_probe.cues.kinds.phrases import Bigram, Closing, Opening, Phrase, Punctuation, Terms, Word
from shortcut_probe.cues.kinds.swaps import Gender, Slot, SpeakerPrefix, Swap, Synonyms
from shortcut_probe.cues.kinds.topics import ENCODED_PLANE, Topic
from shortcut_probe.cues.kinds.traits import BOUND, Length, Longer, Negation, Overlap, Style
from shortcut_probe.cues.kinds.typography import CASES, FORMATS, Case, Format, Typo
from shortcut_probe.cues.kinds.user_defined import Function, Regex
from shortcut_probe.cues.kinds.web import WEB_MARKS, WebMark
from shortcut_probe.cues.text.tokens import SLOT, normal_form
from shortcut_probe.errors import UserError, suggest


class CueSyntax(NamedTuple):
    """How a spec writes one kind of cue. By default, the kind takes no value."""

    kind: type[Cue]
    value_pattern: str = ""  # a regular expression that the whole value must match
    example: str = ""  # a value to suggest when a spec is not understood


TERMS = r" *[^,/ ][^,/]*(?:, *[^,/ ][^,/]*)*"  # one or more terms, between commas
TWO_SIDES = f"{TERMS}/{TERMS}"
FRAME_START = "(?:opening|closing|phrase):"  # how the phrase around a slot begins
KINDS = [
    CueSyntax(Case, "|".join(CASES), "upper"),
    *(CueSyntax(kind, r"\s*\S.*", "TEXT") for kind in (Word, Bigram, Phrase, Punctuation, Opening, Closing)),
    CueSyntax(Terms, TERMS, "A,B,C"),
    CueSyntax(Swap, TWO_SIDES, "A,B/C,D"),
    CueSyntax(Slot, f"{TWO_SIDES} in {FRAME_START}.*{SLOT}.*", f"A,B/C,D in phrase:TEXT {SLOT}"),
    CueSyntax(Style, TWO_SIDES, "A,B/C,D"),
    CueSyntax(Synonyms, TWO_SIDES, "A/B"),
    CueSyntax(Headers, TWO_SIDES, "A,B/C,D"),
    CueSyntax(Gender, "female|male", "female"),
    CueSyntax(Topic, f"[^@/]*[^@/, ][^@/]*(@{ENCODED_PLANE})?", "A,B,C"),
    CueSyntax(Format, "|".join(FORMATS), "html"),
    CueSyntax(WebMark, "|".join(WEB_MARKS), "link"),
    CueSyntax(Typo),
    CueSyntax(SpeakerPrefix),
    CueSyntax(Negation),
    CueSyntax(Length, BOUND, "at-least-12"),
    CueSyntax(Overlap, BOUND, "at-most-0.25"),
    CueSyntax(Longer),
    CueSyntax(Regex, ".+", "PATTERN"),
    CueSyntax(Column, ".+=.*", "NAME=VALUE"),
    CueSyntax(Sources, r".+=\[.+\]", 'NAME=["A", "B"]'),
    CueSyntax(Since, f".+={ISO_DAY}", "NAME=2020-01-31"),
    CueSyntax(Function, ".+", "MODULE:NAME"),
]
SHORT_FORMS = {
    "upper": "case:upper",
    "lower": "case:lower",
    "capital": "case:capital",
    "capitalization": "case:upper",
    "overlap": "overlap:at-least-0.75",
}


def parse_cue(spec: str, has_pairs: bool) -> Cue:
    """Return the cue that a spec describes, or raise a UserError that suggests what was meant.

    In a pair, a cue is looked for in the second text. `first:` before the spec chooses the first text, and
    `both:` before a regex chooses both.
    """
    field = "text_pair" if has_pairs else "text"
    bare_spec = spec
    if spec.startswith(("first:", "both:regex:")):
        prefix, _, bare_spec = spec.partition(":")
        field = "text" if prefix == "first" else BOTH

    type_name, _, value = SHORT_FORMS.get(bare_spec, bare_spec).partition(":")
    for kind, value_pattern, _ in KINDS:
        if kind.type != type_name or not re.fullmatch(value_pattern, value, re.DOTALL):
            continue
        if kind in (Overlap, Longer) and not has_pairs:
            raise UserError(f"{type_name} compares two texts, but the file has one. Name two `text` columns.")
        if kind is Regex:
            try:
                re.compile(value)
            except (re.error, RecursionError, OverflowError) as error:
                raise UserError(f"{spec} is not a regular expression ({error}).") from None
        return _build_cue(kind, value, field)

    examples = [f"{kind.type}:{example}".rstrip(":") for kind, _, example in KINDS]
    raise UserError(f"there is no cue '{spec}'. {suggest(spec, [*SHORT_FORMS, *examples])}")


def _build_cue(kind: type[Cue], value: str, field: str) -> Cue:
    """Return a cue from a valid value. A kind that concerns the whole example ignores `field`."""
    if kind in (Overlap, Longer, Function):
        return kind(value, field=BOTH)
    if issubclass(kind, Column):
        column, _, cells = value.partition("=")
        return kind(cells, column, field=BOTH)
    if kind is Topic:
        words, _, plane = value.partition("@")
        return Topic(_normalise_terms(words), plane, field=BOTH)
    if issubclass(kind, Word):
        return kind(normal_form(value), spellings=(value.strip(),), field=field)
    if kind is Slot:
        fillers, frame_spec = re.split(f" in (?={FRAME_START})", value, maxsplit=1)
        frame = cast(Word, parse_cue(frame_spec, has_pairs=field == "text_pair"))
        return Slot(_normalise_terms(fillers), field=field, frame=frame)
    if kind in (Terms, Swap, Style, Synonyms, Headers):
        value = _normalise_terms(value)
    return kind(value, field=field)


def _normalise_terms(value: str) -> str:
    """Put each term of a value such as "A,B/C" into normal form, and keep the commas and the slash."""
    return re.sub("[^,/]+", lambda term: normal_form(term[0]), value)
