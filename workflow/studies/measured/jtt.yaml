# Three more seeds of entanglement-cpu's speaker prefix, whose first three left JTT's gain too uncertain.
name: jtt
seeds: [3407, 1, 2]
parallel_runs: 2
keep: none

source: sst2
shortcuts: [speaker_prefix]
models: [sentence-transformers/all-MiniLM-L6-v2]
sizes: { train: 4000, eval: 600, track: 40, probe: 100, pool: 200 }
training: { epochs: 1, batch_size: 32, accumulation: 1, learning_rate: 2.0e-4 }
snapshots: { count: 3 }
jtt: { first_epochs: 1 }

experiments:
  speaker-sweep: { ratios: [0, 0.99] }
  speaker-mitigation: { ratios: [0.99], methods: [baseline, jtt] }
