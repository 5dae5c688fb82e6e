# The default study: a few short runs on a laptop. docs/configuration.md lists every key.
name: demo # tables and figures go to results/demo
source: synthetic # reviews that the package generates; sst2 and mnli are real data
models: [distilbert/distilgpt2] # hub ids or folders
shortcuts: [capitalization]
seeds: [42]

sizes: { train: 400, eval: 200, track: 20, probe: 40, pool: 40 }
training: { epochs: 2, batch_size: 16, accumulation: 1, learning_rate: 1.0e-4 }
cdre: { warmup_steps: 10 } # the paper's 50 would outlast these runs
parallel_runs: 2

# Each experiment is a grid of runs, and may override the keys above. Runs that they share train once.
experiments:
  sweep:
    ratios: [0, 0.99]
    methods: [baseline]
  mitigation:
    ratios: [0.99]
    methods: [baseline, cdre, jtt]
