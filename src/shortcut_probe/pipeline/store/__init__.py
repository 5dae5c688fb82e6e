"""The files that jobs leave in the cache, and how to read and remove them."""
