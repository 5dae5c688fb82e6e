# entanglement.yaml for one GPU, with base-size models that need no licence, and two of our repairs.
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
probe: { layers: last } # LS at every layer would double the disk

experiments:
  sst2-sweep: &sst2-sweep
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    sizes: { train: 2000, eval: 500, probe: 100 }
  mnli-sweep: &mnli-sweep
    source: mnli
    shortcuts: [lexical_overlap]
    sizes: { train: 10000, eval: 2000, probe: 500 }
  # The paper has one seed here. Its gains by JTT are within 3 points of the rule's bound, which takes eight.
  sst2-mitigation: &sst2
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    ratios: [0.99]
    methods: &methods [baseline, cdre, jtt, pooled, counterfactual, dfr]
    seeds: &seeds [42, 35, 470, 3407, 1, 2, 3, 4]
    sizes: { train: 10000, eval: 2000, probe: 100 }
  mnli-mitigation: &mnli
    source: mnli
    shortcuts: [lexical_overlap]
    ratios: [0.99]
    methods: *methods
    seeds: *seeds
    sizes: { train: 10000, eval: 2000, probe: 500 }
  sst2-applied: { <<: *sst2, methods: &applied [baseline, cdre, pooled], cdre: { design: applied } }
  mnli-applied: { <<: *mnli, methods: *applied, cdre: { design: applied } }
  sst2-unbiased: { <<: *sst2, ratios: [0], methods: [baseline] }
  mnli-unbiased: { <<: *mnli, ratios: [0.5], methods: [baseline] }
  # The gap may open within the first tenth of training, so a warning can show only between close snapshots.
  sst2-early:
    <<: *sst2-sweep
    shortcuts: [capitalization]
    ratios: [0.99]
    snapshots: &early { steps: [1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32] }
  mnli-early: { <<: *mnli-sweep, ratios: [0.99], snapshots: *early }
