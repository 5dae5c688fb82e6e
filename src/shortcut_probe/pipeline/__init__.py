"""From a config to a list of cached jobs. Light on purpose: every Snakemake start imports it."""
