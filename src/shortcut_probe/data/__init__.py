"""Labelled rows and where they come from: the reader of users' files, the built-in sources, and labels."""
