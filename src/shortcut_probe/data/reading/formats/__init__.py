"""One file for each way of storing a table. All give a table of strings."""
