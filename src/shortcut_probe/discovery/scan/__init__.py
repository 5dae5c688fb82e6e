"""The scan, which ranks the cues that predict the label in a file. It needs no model.

It is the `scan` command, and also the first search of every audit.

    run.py      scans one file, and describes each finding
    matrix.py   lists every simple cue of the rows, as sparse matrices
    ranking.py  tests those cues against the labels, and keeps the best
    groups.py   adds topics, and groups of a column's values
    result.py   what the command prints and saves
"""
