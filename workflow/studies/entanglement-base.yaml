# The entanglement study at the paper's sizes and seeds, for one GPU, with base-size models that need no licence.
# Unlike the paper, every method has three seeds and an unbiased baseline, which a verdict needs.
name: entanglement-base
models: [openai-community/gpt2, FacebookAI/roberta-base]
ratios: [0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
seeds: [42, 35, 470, 3407]
keep: none

tokens: { max_length: 128 }
training: { epochs: 3, batch_size: 32, accumulation: 2, learning_rate: 2.0e-5 }
cdre: { weight: 0.1, warmup_steps: 50, refit_every: 10 }
jtt: { first_epochs: 2, upweight: 5 }
sizes: { track: 500, pool: 200 }

experiments:
  sst2-sweep:
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    sizes: { train: 2000, eval: 500, probe: 100 }
  mnli-sweep:
    source: mnli
    shortcuts: [lexical_overlap]
    sizes: { train: 10000, eval: 2000, probe: 500 }
  sst2-unbiased: &sst2
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    ratios: [0]
    seeds: [42, 35, 470]
    sizes: { train: 10000, eval: 2000, probe: 100 }
  mnli-unbiased: &mnli
    source: mnli
    shortcuts: [lexical_overlap]
    ratios: [0.5]
    seeds: [42, 35, 470]
    sizes: { train: 10000, eval: 2000, probe: 500 }
  sst2-mitigation:
    <<: *sst2
    ratios: [0.99]
    methods: &methods [baseline, cdre, jtt, pooled, counterfactual, dfr]
  mnli-mitigation: { <<: *mnli, ratios: [0.99], methods: *methods }
