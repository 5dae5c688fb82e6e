# Tune on train.csv, and then score and probe the model on dev.csv and challenge.csv.
name: challenge
analysis: separability
sources:
  reviews: { train: train.csv, validation: dev.csv }
source: reviews
challenge_sets:
  reversed: { file: challenge.csv }
models: [sentence-transformers/all-MiniLM-L6-v2]
project: reversed
training: { epochs: 1, learning_rate: 1.0e-4 }
