# The default study's question on real SST-2.
name: sst2
source: sst2
models: [distilbert/distilgpt2]
shortcuts: [capitalization]
seeds: [42]
parallel_runs: 2

sizes: { train: 1000, eval: 400, track: 40, probe: 100, pool: 200 }
training: { epochs: 2, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }
cdre: { warmup_steps: 10 }

experiments:
  sweep:
    ratios: [0, 0.99]
    methods: [baseline]
  mitigation:
    ratios: [0.99]
    methods: [baseline, cdre, jtt, dfr]
