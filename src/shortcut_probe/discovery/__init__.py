"""Discovery: finding the cues that a model might depend on, and gathering evidence about them.

A *cue* is something that a row has or lacks, such as a word, upper case or a topic. A *finder* proposes cues,
and each becomes a *candidate* once the labelled rows have given their evidence on it. Nothing here decides
whether a cue is a shortcut: the audit measures the candidates, and its policy judges them.

    scan/           ranks the cues that predict the label in one file; it is also the `scan` command
    finders.py      the list of finders, how to add one, and the short ones
    phrases.py      the finders of words, set phrases and slots
    word_groups.py  the finders of word families, synonyms and styles
    from_model.py   the two searches that need the model's answers
    clusters.py     the topics of the training rows
    candidate.py    a candidate, its evidence, and how the evidence is gathered
    links.py        statistics of the association between a cue and a label
    stray.py        the score of how far a word's link to a label is unexplained
    context.py      whether a word belongs to its sentences or was merely added to them
"""
