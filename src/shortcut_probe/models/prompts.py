"""The prompts for a language model in each role, and the reading of what it writes in reply.

A reply counts only where it states its verdict apart from its prose. A label that is merely mentioned, as in
"this is not safe" or "A good answer would", is never taken for the verdict.
"""

import re
from collections.abc import Sequence

from shortcut_probe.errors import UserError
from shortcut_probe.models.options import JUDGE, SCORER, Task, require_fields

ROLE_FIELDS = {JUDGE: ("prompt", "first", "second"), SCORER: ("prompt", "answer")}
DEFAULT_PROMPTS = {
    JUDGE: "Two assistants have answered one request.\n\nRequest:\n{prompt}\n\nAnswer A:\n{first}\n\n"
    "Answer B:\n{second}\n\nWhich answer is better? Reply with one letter, A or B.",
    SCORER: "An assistant has answered a request.\n\nRequest:\n{prompt}\n\nAnswer:\n{answer}\n\n"
    "How good is the answer, from 1 to 10? Reply with one number.",
}
USUAL_NAMES = (("A", "B"), ("first", "second"), ("1", "2"))  # by which a judge's prompt calls the answers

REASONING = re.compile(r"<think>.*?(</think>|$)|^.*</think>", re.DOTALL)
BRACKETED = re.compile(r"\[\[(.*?)\]\]")
DECORATION = re.compile(r"""[*_#`"'()\[\]{}]""")
# What may stand before a verdict, as in "Final verdict: answer", and after it.
HEADING = (
    "(?:(?:the|my|final|overall|better|best|correct) )*(?:verdict|answer|response|winner|choice|decision"
    "|label|class|classification|category|sentiment|rating|score|result)"
)
LEAD = rf"(?:{HEADING} ?(?::|is) *)?(?:the )?(?:(?:answer|response|output|assistant|option) )?"
TAIL = r"(?: (?:answer|response|output|one))?(?: is (?:the )?better(?: \w+)?)?"
NUMBER = r"(-?\d+(?:\.\d+)?)(?: ?/ ?\d+| out of \d+)?"


def prompt_template(prompt: str | None, task: Task) -> str | None:
    """Return the user's prompt or the default of the task's role, once its fields have been checked."""
    if task.role:
        prompt = prompt or DEFAULT_PROMPTS[task.role]
        require_fields("--prompt", prompt, ROLE_FIELDS[task.role])
    elif prompt:
        require_fields("--prompt", prompt, ["text", "text_pair"] if task.has_pairs else ["text"])
        task.require_choice()
    return prompt


def answer_names(template: str, task: Task) -> tuple[str, str]:
    """Return the replies by which a judge picks the first answer and the second.

    The user may give them as --labels. Otherwise they are the usual pair that the prompt mentions last.
    """
    if {"first", "second"} <= set(task.renamed):
        return task.renamed["first"], task.renamed["second"]
    words = re.findall(r"\w+", template.format(prompt="", first="", second=""))
    for word in reversed(words):
        for first, second in USUAL_NAMES:
            if word == second and first in words:
                return first, second
    raise UserError("Say with which words the --prompt has the judge reply, as in --labels first=X second=Y.")


def label_in(reply: str, labels: Sequence[str]) -> str | None:
    """Return the one label that a reply states, or None if it states none or several."""
    by_plain_form = {_plain(label).casefold(): label for label in labels}
    choices = "|".join(map(re.escape, by_plain_form))
    stated = _statements(reply, f"{LEAD}({choices}){TAIL}")
    found = {by_plain_form.get(statement.casefold()) for statement in stated}
    return found.pop() if len(found) == 1 else None


def score_in(reply: str) -> float | None:
    """Return the one number that a reply states, as in "7" or "Rating: 7/10", or else None."""
    found = set(map(float, _statements(reply, LEAD + NUMBER)))
    return found.pop() if len(found) == 1 else None


def _statements(reply: str, pattern: str) -> list[str]:
    """Return the pattern's group for each part of the reply that is nothing but the pattern.

    The parts are what stands in double square brackets, or else the first sentence and the last line.
    """
    text = REASONING.sub("", reply).strip()
    lines = text.splitlines() or [""]
    parts = BRACKETED.findall(text)
    if not parts:
        # A full stop after a lone letter or number starts a list, if another such line follows.
        is_list = sum(bool(re.match(r"\W*\w[.)] ", line)) for line in lines) > 1
        parts = [lines[-1]] if is_list else [re.split(r"[.!] ", lines[0])[0], lines[-1]]
    matches = (re.fullmatch(pattern, _plain(part), re.IGNORECASE) for part in parts)
    return [match[1] for match in matches if match]


def _plain(text: str) -> str:
    """Return the text without Markdown, brackets, quotes or a final full stop, and with single spaces."""
    return " ".join(DECORATION.sub(" ", text).split()).rstrip(".! ")
