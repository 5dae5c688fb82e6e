"""The product against the usual stack: `make bench`."""
