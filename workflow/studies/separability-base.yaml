# The separability study at the paper's data sizes and epochs, for one GPU: BERT-base alone, with five seeds.
name: separability-base
analysis: separability
models: [google-bert/bert-base-uncased]
seeds: [42, 35, 470, 3407, 1]
keep: none

tokens: { max_length: 128, eval_length: 256 }
training: { epochs: 5, batch_size: 32, accumulation: 1, learning_rate: 2.0e-5, weight_decay: 0.02 }

experiments:
  mnli:
    <<: &tracked { snapshots: { every: 5000, sets: [mnli_m, hans] } }
    project: hans
    repair: { challenge: hans }
  snli: { source: snli }
  data-size: { <<: *tracked, fractions: [0.05, 0.1, 0.25, 0.5, 1], evaluate: [mnli_m, hans] }
  balancing: { <<: *tracked, selections: [all, balanced, random], evaluate: [mnli_m, hans], project: hans }
  paraphrase: { source: qqp, project: paws }
