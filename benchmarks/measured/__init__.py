"""The measured studies: those small enough for a CPU, whose results are kept in results/measured.

`studies` runs them and stores their tables, `reports` joins those into one report for each paper, and `page`
writes the folder's README.
"""
