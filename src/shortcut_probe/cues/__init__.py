"""Cues: what a text can have or lack, how to detect it, and how to write it in or take it out.

The scan, the audit, the repair and the studies all handle cues through one interface, so start with `cue.py`.

    cue.py          the interface: `Cue`, and `EditableCue` for those that an edit can add and remove
    kinds/          the kinds of cue, such as a word, letter case, a topic or a column
    registry.py     the list of kinds, and the parser of a cue's written form
    redrawing.py    writes several cues into rows at once, for a repair
    shortcuts.py    a cue as a study plants it in a dataset
    term_lists.py   lists of interchangeable terms, such as names and places
    text/           what measures text: tokens, word counts, and word and sentence vectors

Nothing here calls the model under audit. Importing these modules loads neither torch nor transformers.
"""
