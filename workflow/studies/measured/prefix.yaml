# The paper's negative control, with the model and the recipe of capitalization.yaml.
name: prefix
seeds: [42, 35, 470, 3407]
parallel_runs: 2
keep: none

source: sst2
models: [distilbert/distilgpt2]
sizes: { train: 2000, eval: 500, track: 40, probe: 200 }
training: { epochs: 3, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }

experiments:
  prefix:
    shortcuts: [speaker_prefix]
    ratios: [0, 0.99]
    snapshots: { count: 1, steps: [19, 38, 57, 76, 95, 114, 133, 152, 171] }
