# Does focal loss help against a shortcut? Run `python make_data.py`, and then `snakemake`.
name: focal
sources:
  reviews: { train: train.csv, validation: dev.csv }
source: reviews
models: [sentence-transformers/all-MiniLM-L6-v2]
cues:
  forwarded: { function: "mine:is_forwarded", edit: "mine:forward", label: negative }
shortcuts: [forwarded]

own_methods:
  focal: { class: "mine:Focal", gamma: [1, 2] }
own_metrics:
  norm: "mine:norm"

sizes: { train: 480, eval: 200, track: 40, probe: 40, pool: 20, validation: 40 }
training: { epochs: 1, batch_size: 16, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 3 }
parallel_runs: 2

experiments:
  sweep: { ratios: [0.5, 0.95] }
  mitigation: { ratios: [0.95], methods: [baseline, focal] }
