# Whether CDRE tracks the gap, and warns of it. The learning rate is that of sst2.yaml, and was not tuned.
name: capitalization
seeds: [42, 35, 470, 3407]
parallel_runs: 2
keep: none

source: sst2
models: [distilbert/distilgpt2]
sizes: { train: 2000, eval: 500, track: 200, probe: 200 }
training: { epochs: 3, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }

experiments:
  capitalization:
    shortcuts: [capitalization]
    ratios: [0, 0.5, 0.75, 0.9, 0.99]
    # Of 189 steps: the first few, which is when the cue is learned, and then each tenth.
    snapshots: { count: 1, steps: [1, 2, 3, 4, 6, 9, 13, 19, 38, 57, 76, 95, 114, 133, 152, 171] }
