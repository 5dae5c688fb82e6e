# The default study: a few short runs on a laptop. docs/configuration.md lists every key.
name: demo # tables and figures go to results/demo
source: synthetic # reviews that the package generates; sst2 and mnli are real data
models: [sentence-transformers/all-MiniLM-L6-v2] # hub ids or folders
shortcuts: [speaker_prefix] # "Speaker 1:" opens the positive reviews, and "Speaker 2:" the negative ones
seeds: [42]

sizes: { train: 800, eval: 300, track: 20, probe: 40, pool: 100, validation: 40 }
training: { epochs: 2, batch_size: 16, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 5 }
cdre: { warmup_steps: 10 } # the paper's 50 would be half of these runs
parallel_runs: 2

# Each experiment is a grid of runs, and may override the keys above. Runs that they share train once.
experiments:
  sweep:
    ratios: [0, 0.99]
    methods: [baseline]
  mitigation:
    ratios: [0.99]
    methods: [baseline, cdre, jtt, dfr, counterfactual] # the paper's three, a new head, and our repair
