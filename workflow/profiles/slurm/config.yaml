# `snakemake --profile slurm`. Your cluster's names go in the four commented lines, and nowhere else.
default-resources:
  mem_mb: 2000
  # slurm_account: my-account
  # slurm_partition: cpu
set-resources:
  finetune: &gpu_jobs
    nodes: 1
    # slurm_partition: gpu
    # gpu_model: a100
  extract_pretrained: *gpu_jobs
  extract_snapshots: *gpu_jobs
  extract_final: *gpu_jobs

executor: slurm
jobs: 30 # in the queue at once
local-cores: 2 # of the login node
retries: 2 # each with more memory and time, and smaller passes
keep-going: true
latency-wait: 30
# Small jobs share a submission, and take turns in it.
group-components: { checks: 100, read: 1000, probes: 20 }
resources: { turn: 1 }
