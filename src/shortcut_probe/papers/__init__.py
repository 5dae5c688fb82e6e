"""A study's tables, figures and report: those of every study, and in a folder each, those of the two papers."""
