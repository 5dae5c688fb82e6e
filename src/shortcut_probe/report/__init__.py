"""Typesetting: tables, the style of figures, and the shell of the HTML pages."""
