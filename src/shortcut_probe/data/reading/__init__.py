"""One reader for labelled files as people really save them. `labelled.read_labelled` is the way in."""
