# The regulariser on the paper's 10,000 rows, of which 100 lack the cue, under each probe design.
# One epoch of small batches gives 500 steps, near the paper's 470, at a third of the cost.
name: regulariser
seeds: [42, 35, 470]
parallel_runs: 2
keep: none

source: sst2
models: [distilbert/distilgpt2]
shortcuts: [capitalization]
ratios: [0.99]
methods: [baseline, cdre]
sizes: { train: 10000, eval: 500, track: 20, probe: 200 }
training: { epochs: 1, batch_size: 20, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 1 }

experiments:
  crossed: { cdre: { design: crossed } }
  applied: { cdre: { design: applied } }
  unbiased: { ratios: [0], methods: [baseline] }
