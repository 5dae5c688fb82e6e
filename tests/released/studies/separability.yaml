# Delbari and Pilehvar's separability study with the paper's models, sizes and five seeds, for a GPU.
name: separability
analysis: separability
seeds: [42, 35, 470, 3407, 1] # the paper does not name its own

tokens: { max_length: 128, eval_length: 256 }
training: { epochs: 5, batch_size: 32, accumulation: 1, learning_rate: 2.0e-5, weight_decay: 0.02 }
models: [google-bert/bert-base-uncased]

experiments:
  mnli:
    models: &baselines [distilbert/distilbert-base-uncased, google-bert/bert-base-uncased, FacebookAI/roberta-base]
    project: hans
  snli: { source: snli, models: *baselines }
  large: { models: [google-bert/bert-large-uncased], seeds: [42] }
  data-size: { fractions: [0.05, 0.1, 0.25, 0.5, 1], evaluate: [mnli_m, hans] }
  balancing: { selections: [all, balanced, random], evaluate: [mnli_m, hans], project: hans }
  steps: { seeds: [42], snapshots: { every: 500 }, evaluate: [mnli_m, sick, hans, st_lm, st_n, st_wo, st_nu] }
  paraphrase: { source: qqp, project: paws }
