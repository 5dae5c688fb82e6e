"""The GPU path, checked and timed on random models of the papers' shapes. It needs no download."""
