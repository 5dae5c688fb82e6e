# The regulariser at three weights, on the one shortcut whose crossed CDRE is high.
# The model and the recipe are those of entanglement-cpu.yaml, with a larger probe set.
name: overlap
seeds: [42, 35, 470]
parallel_runs: 2
keep: none

source: mnli
models: [cross-encoder/ms-marco-MiniLM-L6-v2]
shortcuts: [lexical_overlap]
ratios: [0.99]
methods: [baseline, cdre]
sizes: { train: 4000, eval: 600, track: 20, probe: 500 }
training: { epochs: 1, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 1 }
cdre: { warmup_steps: 10 }

experiments:
  overlap: { ratios: [0, 0.5, 0.99], methods: [baseline] }
  weight-0.1: { cdre: { weight: 0.1 } }
  weight-1: { cdre: { weight: 1 } }
  weight-3: { cdre: { weight: 3 } }
