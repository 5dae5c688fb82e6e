"""Reading and checking a study's config. docs/configuration.md describes every key.

files    loads the YAML as Snakemake would, and limits its size
study    the keys that all analyses share
own      the keys for a user's own data, cues and methods
schema   the base class and the field types from which those are built
"""
