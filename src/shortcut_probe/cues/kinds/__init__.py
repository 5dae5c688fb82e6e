"""The kinds of cue. Each is a subclass of `Cue`, and `registry.KINDS` lists those that a spec can name.

These can be edited:

    typography.py     letter case, spacing, quotes, markup and typos
    phrases.py        a word, a mark, a phrase, or any of several terms
    swaps.py          some terms against others: names, synonyms, a slot's fillers, gendered words, speakers
    headers.py        the headers, quoted lines and signature around a message

These can only be detected:

    traits.py         length, word overlap, style and negation
    topics.py         what a text is about
    columns.py        a value, a set of values or a range of dates in another column

`user_defined.py` has the cues that a user defines by a regular expression or a function. `insertion.py` has
what the edits share.
"""
