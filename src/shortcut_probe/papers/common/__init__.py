"""The tables and figures that a study has under any analysis. They set the two papers' measures side by side.

`cells` reads the runs back and labels them, `panels` lays out the tables, and `figures` draws.
"""
