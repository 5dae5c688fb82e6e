"""Gathering a study's results from the cache into tidy CSV files, which are the same under any analysis.

choosing      which of a method's candidate settings the tables show
cue_tables    the results of runs with a cue
set_tables    the results on evaluation sets
gathering     puts them together, with `runs.csv`, and writes them
"""
