"""Adapting a model to production, by training it on the rows of production that the user has labelled.

This needs no cue. `run` is the entry. `recipes` prepares the rows that each step trains on, some of them with
the help of `teacher`. `nested` chooses among the steps and scores that choice, and `figures` turns those
scores into what the user is told.
"""
