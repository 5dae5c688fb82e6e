"""Running a study's jobs, through Snakemake, on one machine or on SLURM."""
