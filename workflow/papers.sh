#!/usr/bin/env bash
# Submits both papers at full size: `bash workflow/papers.sh [more snakemake flags]`.
set -u
snakemake --profile slurm --configfile workflow/studies/entanglement.yaml "$@" &
first=$!
trap 'kill -INT $first 2>/dev/null' INT TERM
snakemake --profile slurm --configfile workflow/studies/separability.yaml "$@"
second=$?
wait $first && exit $second
