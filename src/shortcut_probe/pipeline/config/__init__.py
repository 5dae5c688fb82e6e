"""Reading and checking a study's config. docs/configuration.md describes every key.

files              loads the YAML as Snakemake would, and limits its size
study              the keys of the whole study, and of a model
experiment         the keys of one grid of runs; `conflicts` finds those that do not fit together
sections, methods  the groups of keys within an experiment
evaluation_sets    the built-in sets that `evaluate` can name
own                the keys for a user's own data, cues and methods
schema             the base class and the field types from which those are built
"""
