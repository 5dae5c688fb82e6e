# A few steps of each model, data set and stage of separability.yaml, at its batch size.
# It tries a site, and its numbers mean nothing. Without the models: --config random_weights=true
name: pilot-separability
analysis: separability
models: [google-bert/bert-base-uncased]
keep: none

sizes: { train: 640, eval: 200, track: 100, project: 200 }
training: { epochs: 1 }

experiments:
  mnli: { snapshots: { every: 10, sets: [hans] }, project: hans, repair: { challenge: hans, labels: 16, draws: 1 } }
  others:
    models: [distilbert/distilbert-base-uncased, FacebookAI/roberta-base, google-bert/bert-large-uncased]
    evaluate: [hans]
  snli: { source: snli, evaluate: [snli] }
  balancing: { selections: [balanced], evaluate: [hans] }
  paraphrase: { source: qqp }
