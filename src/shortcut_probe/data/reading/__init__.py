"""One reader for labelled files, as people and their tools really save them.

Start at `labelled.read_labelled`. A file passes through these modules in turn:

1. `tables` tells its format, and a reader in `formats` gives a table of strings. `decoding` and `grid` help.
2. `exports` reshapes the table if a labelling tool wrote it.
3. `columns` finds the columns of the texts and of the label.
4. `label_cells` decides which class each cell of the label column means.
5. `labelled` keeps the rows that have a text and a label, and accounts for the others.

Two conventions hold throughout. A function that takes `notes` appends to that list a sentence for the user
about each decision that is not obvious. An error calls the file "it", because `errors.prefix_errors` puts the
file's name in front of the message.
"""
