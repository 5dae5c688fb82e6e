#!/usr/bin/env bash
# Submits both papers at full size: `bash workflow/papers.sh [more snakemake flags]`.
set -um # without job control, a background command would ignore Ctrl-C and leave its jobs queued
pids=()
for study in entanglement separability; do
    snakemake --profile slurm --configfile "workflow/studies/$study.yaml" "$@" </dev/null &
    pids+=($!)
done
trap 'kill -INT "${pids[@]}" 2>/dev/null' INT TERM HUP
status=0
for pid in "${pids[@]}"; do
    wait "$pid" || status=1
done
wait
exit $status
