# The methods that know every training row's cue, on a cue that cannot be edited. Each has its default setting.
# The model and the recipe are those of entanglement-cpu.yaml.
name: overlap-groups
seeds: [42, 35, 470]
parallel_runs: 2
keep: none

source: mnli
models: [cross-encoder/ms-marco-MiniLM-L6-v2]
shortcuts: [lexical_overlap]
sizes: { train: 4000, eval: 600, track: 20, probe: 100 }
training: { epochs: 1, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 1 }

experiments:
  groups-unbiased: { ratios: [0.5] }
  groups: { ratios: [0.99], methods: [baseline, groupdro, poe, logit_adjustment] }
