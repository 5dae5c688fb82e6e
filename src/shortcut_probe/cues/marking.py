"""Where a cue shows in an example, so that a page can highlight it."""

import re

from shortcut_probe.cues.cue import BOTH, Cue
from shortcut_probe.cues.scales import Overlap


def marked(cue: Cue, text: str, text_pair: str | None) -> list[list[list[int]]]:
    """For each text, [start, end] in characters."""
    texts = {"text": text} | ({} if text_pair is None else {"text_pair": text_pair})
    if isinstance(cue, Overlap):
        words = [list(re.finditer(r"\w+", text)) for text in texts.values()]
        shared = set.intersection(*({word[0].lower() for word in found} for found in words))
        return [[[*word.span()] for word in found if word[0].lower() in shared] for found in words]
    return [
        [[*span] for span in cue.spans(text)] if cue.field in (name, BOTH) else []
        for name, text in texts.items()
    ]
