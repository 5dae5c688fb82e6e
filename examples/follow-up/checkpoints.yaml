# Measure the checkpoints that `python train_elsewhere.py` leaves. Nothing is trained.
name: checkpoints
sources:
  reviews: { train: train.csv, validation: dev.csv }
source: reviews
cues:
  forwarded: { function: "mine:is_forwarded", edit: "mine:forward", label: negative }
shortcuts: [forwarded]
own_metrics:
  norm: "mine:norm"
models:
  - { id: trainer-output, finetuned: true, base: sentence-transformers/all-MiniLM-L6-v2 }
sizes: { eval: 200, track: 40, probe: 40 }
