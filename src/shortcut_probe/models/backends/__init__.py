"""The kinds of model that can be audited, one file each."""
