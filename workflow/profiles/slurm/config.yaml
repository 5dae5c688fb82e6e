# `snakemake --profile slurm`. Your cluster's names go in the commented lines, and nowhere else.
# Keep both pairs of quotes: Snakemake reads a bare name as Python, so 2024-117 would become 1907.
default-resources:
  mem_mb: 2000
  # slurm_account: "'my-account'"
  # slurm_partition: "'cpu'"
set-resources:
  finetune: &gpu_jobs
    nodes: 1
    # slurm_partition: "'gpu'"
    # gpu_model: "'a100'" # with a known card, jobs ask for less time, and more of them share a submission
    # scratch: "'$TMPDIR'" # runs work in this folder, on the node's own disk
  extract_pretrained: *gpu_jobs
  extract_snapshots: *gpu_jobs
  extract_final: *gpu_jobs

resources:
  max_minutes: 240 # no submission asks for more time. Keep it within your partitions' limit.
  turn: 1

executor: slurm
jobs: 30 # in the queue at once
local-cores: 2 # of the login node
retries: 2 # each with more memory and time, smaller passes and gradient checkpointing
slurm-requeue: true # a long run takes several turns, and so can a preempted one
slurm-init-seconds-before-status-checks: 5 # between two `squeue`s; up to 60 while no job ends
keep-going: true
latency-wait: 30
# Short jobs share a submission, and take turns in it. This sets how many at most; 1 gives each its own.
# group-components: { checks: 12, runs: 8, read: 8, probes: 12 }
