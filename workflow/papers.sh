#!/usr/bin/env bash
# Submits both papers at full size: `bash workflow/papers.sh [more snakemake flags]`.
# One follows the other, so that the queue never holds more than the profile's `jobs`.
trap 'exit 130' INT TERM HUP
status=0
for study in entanglement separability; do
    snakemake --profile slurm --configfile "workflow/studies/$study.yaml" "$@" || status=1
done
exit $status
