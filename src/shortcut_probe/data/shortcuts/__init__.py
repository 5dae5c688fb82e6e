"""Cues that can predict the label. A cue's value is the id of the label that it points at."""
