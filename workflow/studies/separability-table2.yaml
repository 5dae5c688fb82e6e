# Table 2 of Delbari and Pilehvar's paper: LS of three models, tuned on MNLI and on SNLI with five seeds; for a GPU.
# Its 30 runs are shared with separability.yaml, and also fill Tables 1, 4 and 8.
name: separability-table2
analysis: separability
models: [distilbert/distilbert-base-uncased, google-bert/bert-base-uncased, FacebookAI/roberta-base]
seeds: [42, 35, 470, 3407, 1] # the paper does not name its own
keep: none

experiments:
  mnli: { source: mnli }
  snli: { source: snli }
