import shortcut_probe


include: shortcut_probe.SNAKEFILE


# What `snakemake` makes when no target is named. Your own rules go below it: see docs/extending.md.
rule all:
    input:
        rules.study.input,
