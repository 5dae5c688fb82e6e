"""Running a study's jobs through Snakemake, on one machine or on SLURM.

wiring          all that the rules in `workflow/rules/` know about a study
inputs          the files that each rule's jobs wait for
submissions     what a job asks a cluster for, and which jobs share a submission
executor        how SLURM jobs are started and followed
warm            running jobs in a process that has imported their libraries
container       running model jobs in an Apptainer image
progress        the lines of progress and the failed jobs' messages
run_files       a run's files, for the user's own rules
readiness       whether a pilot shows that a site can run the full studies
cleaning        removing what no study uses from the cache
"""
