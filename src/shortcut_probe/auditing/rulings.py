"""The user's rulings: the lines of --expected, and the file that offers them."""

import re
from collections.abc import Sequence

from shortcut_probe.auditing.measuring import bar_of
from shortcut_probe.auditing.policy import EXPECTED, NEVER, NO_RELIANCE, TOO_FEW
from shortcut_probe.auditing.reliance import Reliance
from shortcut_probe.cues.pools import FAMILY, Synonyms
from shortcut_probe.cues.registry import SHORT_FORMS
from shortcut_probe.cues.rules import Column
from shortcut_probe.cues.tokens import spaced
from shortcut_probe.cues.topics import Topic
from shortcut_probe.discovery.candidate import Candidate
from shortcut_probe.discovery.clusters import Topics
from shortcut_probe.report.results import printable

HEADING = """\
# Rulings for shortcut-probe. Pass this file as --expected.
# To accept a cue as honest evidence, delete the "# " before its id, which stands under its description.
"""
COMMENT = re.compile(r"\s+#+(?:(?!\s#).)*$")  # from the last # that follows a space


def rulings_on(candidate: Candidate, lines: Sequence[str]) -> set[str]:
    """A line names a cue by its id, as `--cue` or the report does, by its words, or by its list."""
    target, cue, kind = candidate.target, candidate.target.cue, candidate.kind
    heading = target.name.removesuffix(f": {cue.description()[1]}")
    names = [target.id, target.name, target.spec, *([kind, f"list:{kind}"] if kind else [])]
    names += [f"word:{cue.terms[0]}"] if len(cue.terms) == 1 else []
    names += [f"column:{cue.column}"] if isinstance(cue, Column) else []
    is_family = cue.stable_name.startswith((FAMILY, Topic.type, Synonyms.type))
    # What follows such a heading, as in "identity terms: ... and 43 more", changes with the rows.
    headings = [heading, target.id] if cue.stable_name and not is_family else []
    names += [*headings, *([cue.description()[0]] if cue.type == "slot" else [])]
    names += [printable(target.id)]  # as rulings.txt writes it
    plain = {line: spaced(SHORT_FORMS.get(line, line)) for line in lines}
    has_every_term = {*cue.terms} <= {*plain.values()}
    known, starts = {*map(spaced, names)}, tuple(f"{spaced(name)} :" for name in headings)
    return {
        line
        for line, text in plain.items()
        if text in known
        or text.startswith(starts)
        or (has_every_term and text in cue.terms)
        or (len(cue.terms) > 1 and _lists_mostly(line, cue.type, cue.terms))
    }


def ruled_by(
    lines: Sequence[str], candidates: Sequence[Candidate], topics: Topics
) -> list[tuple[str, Candidate]]:
    """Return each line with each cue that it accepts.

    A line may end in a comment. An id can hold a # too, so the longest start that names a cue is used.
    """
    meant = {line: line for line in lines}
    while True:
        found = _matches([*meant.values()], candidates, topics)
        matched = {text for text, _ in found}
        commented = [line for line, text in meant.items() if text not in matched and COMMENT.search(text)]
        if not commented:
            return [(line, candidate) for line in meant for text, candidate in found if text == meant[line]]
        meant |= {line: COMMENT.sub("", meant[line]) for line in commented}


def _matches(
    lines: Sequence[str], candidates: Sequence[Candidate], topics: Topics
) -> list[tuple[str, Candidate]]:
    found = [(line, candidate) for candidate in candidates if lines for line in rulings_on(candidate, lines)]
    for line in lines:
        if words := re.match(r'topic:([^/@"]*\w)(?:@|$)', line):
            told = topics.told_by([*filter(None, map(spaced, words[1].split(",")))])
            found += [(line, candidate) for candidate in candidates if candidate.target.cue in told]
    return found


def is_ruled(candidate: Candidate, ruled: Sequence[Candidate]) -> bool:
    """A cue that cannot fail is also answered by a ruling on another that marks the same rows."""
    is_question = bar_of(candidate) == NEVER
    return any(c.target.id == candidate.target.id or (is_question and c.is_like(candidate)) for c in ruled)


def _lists_mostly(line: str, type_: str, terms: Sequence[str]) -> bool:
    """A pool gains and loses a few terms from one audit to the next."""
    heads = f"{FAMILY}|terms" if type_ == "terms" else type_
    if not (found := re.match(rf"(?:first:)?(?:{heads})(?: in [^:]+)?:([^/@]*)", line)):
        return False
    listed = {*map(spaced, re.findall('"([^"]+)"', found[1]) or found[1].split(","))}
    return 2 * len(listed & {*terms}) > len(listed)


def rulings_file(cues: Sequence[Reliance], given: Sequence[str]) -> str:
    """As it is written, it accepts nothing beyond the rulings that were given."""
    parts = [HEADING + "".join(f"{printable(line)}\n" for line in given)]
    for cue in cues:
        if cue.status not in (EXPECTED, NO_RELIANCE, TOO_FEW):
            cost = f" and a cost of {cue.cost.value:z.0f}" if cue.cost else ""
            description = (
                f"{cue.name}, which points at {cue.label}: {cue.status}, with a gap of {cue.size:.0f}{cost}."
            )
            description += " Should this decide the label?" * cue.is_question
            parts.append(f"# {printable(description)}\n# {printable(cue.id)}\n")
    return "\n".join(parts)
