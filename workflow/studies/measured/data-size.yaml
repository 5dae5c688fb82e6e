# Whether LS on all of HANS grows with the training rows, for an encoder that has seen no task before.
# One epoch, at the highest rate that BERT's authors suggest. It was not tuned.
name: data-size
analysis: separability
seeds: [42, 35, 470]
parallel_runs: 2
keep: none

models: [distilbert/distilbert-base-uncased]
fractions: [0.1, 1]
sizes: { train: 27000 }
training: { epochs: 1, learning_rate: 5.0e-5 }

experiments:
  distilbert-hans: { evaluate: [hans] }
  distilbert-mnli: { evaluate: [mnli_m], project: hans, sizes: { eval: 2000, project: 2000 } }
