#!/usr/bin/env bash
# Tries this site with a few steps of every model: `bash workflow/pilot.sh [more snakemake flags]`.
trap 'exit 130' INT TERM HUP
status=0
for study in pilot-entanglement pilot-separability; do
    snakemake ready --profile slurm --configfile "workflow/studies/$study.yaml" "$@" || status=1
done
if [ $status = 0 ]; then
    echo "Both pilots have passed. Next: bash workflow/papers.sh"
else
    echo "This site is not ready: see the messages above, and results/logs/ready/." >&2
fi
exit $status
