"""A study's tables, figures and report.

    report          writes them all, in the order below
    tidy            gathers the runs' results from the cache into CSV files, from which all else is made
    common          the tables and figures that a study has under any analysis
    entanglement,   each paper's defaults, tables, claims and figures
    separability

`claims`, `columns`, `names`, `page` and `published` serve both papers.
"""
