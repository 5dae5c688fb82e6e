from shortcut_probe.cues.cue import Cue


def marked(cue: Cue, text: str, text_pair: str | None) -> list[list[list[int]]]:  # FORWARD
    return cue.highlights(text, text_pair)
