"""The user's rulings: lines of --expected, each of which accepts a cue as honest evidence.

A ruling is written once and used in many later audits, in which a cue's words may differ a little. So the
matching here is lenient about how a cue is named. This module also writes rulings.txt, which offers a line
for each finding.
"""

import re
from collections.abc import Sequence

from shortcut_probe.auditing.judging.reliance import Reliance
from shortcut_probe.auditing.policy.cues import EXPECTED, NO_FINDING_STATUSES, POLICY
from shortcut_probe.cues.cue import Cue
from shortcut_probe.cues.kinds.phrases import FAMILY
from shortcut_probe.cues.registry import SHORT_FORMS
from shortcut_probe.cues.text.tokens import normal_form
from shortcut_probe.discovery.candidate import Candidate
from shortcut_probe.discovery.clusters import Topics
from shortcut_probe.report.results import printable

HEADING = """\
# Rulings for shortcut-probe. Pass this file as --expected.
# To accept a cue as honest evidence, delete the "# " before its id, which stands under its description.
"""
COMMENT = re.compile(r"\s+#+(?:(?!\s#).)*$")  # from the last # that follows a space
TOPIC_WORDS = re.compile(r'topic:([^/@"]*\w)(?:@|$)')  # captures the words, which commas separate


def match_rulings(
    lines: Sequence[str], candidates: Sequence[Candidate], topics: Topics
) -> list[tuple[str, Candidate]]:
    """Pair each line with each cue that it accepts.

    A line may end in a comment, but an id can hold a # too. So comments are cut from the end one at a time,
    until what is left of the line names a cue.
    """
    trimmed = {line: line for line in lines}
    while True:
        matches = _match_as_written(list(trimmed.values()), candidates, topics)
        matched = {text for text, _ in matches}
        commented = [line for line, text in trimmed.items() if text not in matched and COMMENT.search(text)]
        if not commented:
            return [(line, cue) for line in trimmed for text, cue in matches if text == trimmed[line]]
        for line in commented:
            trimmed[line] = COMMENT.sub("", trimmed[line])


def _match_as_written(
    lines: Sequence[str], candidates: Sequence[Candidate], topics: Topics
) -> list[tuple[str, Candidate]]:
    """Pair each line with the cues that it names, and with the topics that its words belong to."""
    if not lines:
        return []
    matches = [(line, candidate) for candidate in candidates for line in rulings_on(candidate, lines)]
    for line in lines:
        topic = TOPIC_WORDS.match(line)
        if topic:
            words = [normal_form(word) for word in topic[1].split(",")]
            named_topics = topics.matching_words([word for word in words if word])
            matches += [(line, candidate) for candidate in candidates if candidate.target.cue in named_topics]
    return matches


def rulings_on(candidate: Candidate, lines: Sequence[str]) -> set[str]:
    """Return the lines that name this cue: by its id, as --cue or the report does, or by words or list."""
    target = candidate.target
    cue = target.cue
    # rulings.txt writes the id in its printable form.
    names = [target.id, printable(target.id), target.name, target.spec, *cue.aliases]
    if candidate.kind:
        names += [candidate.kind, f"list:{candidate.kind}"]
    # In a name such as "identity terms: ... and 43 more", what follows the heading changes with the rows.
    headings = []
    if cue.is_named_by_heading:
        _, detail = cue.description()
        headings = [target.name.removesuffix(f": {detail}"), target.id]

    exact_names = {normal_form(name) for name in names + headings}
    prefixes = tuple(f"{normal_form(heading)} :" for heading in headings)
    normalised = {line: normal_form(SHORT_FORMS.get(line, line)) for line in lines}
    has_line_for_each_term = set(cue.terms) <= set(normalised.values())
    return {
        line
        for line, text in normalised.items()
        if text in exact_names
        or text.startswith(prefixes)
        or (has_line_for_each_term and text in cue.terms)
        or (len(cue.terms) > 1 and _lists_mostly_terms_of(cue, line))
    }


def _lists_mostly_terms_of(cue: Cue, line: str) -> bool:
    """Return whether the line names a cue of this type, and over half of the terms it lists are this cue's.

    A cue of many terms gains and loses a few from one audit to the next.
    """
    types = f"{FAMILY}|terms" if cue.type == "terms" else cue.type
    match = re.match(rf"(?:first:)?(?:{types})(?: in [^:]+)?:([^/@]*)", line)
    if not match:
        return False
    # The report puts terms in quotes, and an id separates them by commas.
    terms = re.findall('"([^"]+)"', match[1]) or match[1].split(",")
    listed = {normal_form(term) for term in terms}
    return 2 * len(listed.intersection(cue.terms)) > len(listed)


def is_ruled(candidate: Candidate, accepted: Sequence[Candidate]) -> bool:
    """Return whether the candidate is among the accepted cues.

    A topic's or a family's words, and so its id, differ a little between audits. So if the candidate could
    never be a shortcut, it is enough that an accepted cue marks much the same rows. One that could be needs
    its own ruling, or a new shortcut might pass under an old one.
    """
    has_bar = POLICY.has_bar(candidate.evidence)
    return any(
        other.target.id == candidate.target.id or (not has_bar and other.is_like(candidate))
        for other in accepted
    )


def rulings_file(cues: Sequence[Reliance], given: Sequence[str]) -> str:
    """Return the text of rulings.txt: the `given` rulings, and then each open finding as a comment.

    So the file accepts nothing new until the user edits it.
    """
    paragraphs = [HEADING + "".join(f"{printable(line)}\n" for line in given)]
    for cue in cues:
        if cue.status in (EXPECTED, *NO_FINDING_STATUSES):
            continue
        cost = f" and a cost of {cue.cost.value:z.0f}" if cue.cost else ""
        description = (
            f"{cue.name}, which points at {cue.label}: {cue.status}, with a gap of {cue.size:.0f}{cost}."
        )
        if cue.is_question:
            description += " Should this decide the label?"
        paragraphs.append(f"# {printable(description)}\n# {printable(cue.id)}\n")
    return "\n".join(paragraphs)
