# A few steps of each model, data set and method of entanglement.yaml, at its batch size.
# It tries a site, and its numbers mean nothing. Without the gated models: --config random_weights=true
name: pilot-entanglement
models: [meta-llama/Llama-3.2-1B, google/gemma-3-1b-it]
ratios: [0.99]
keep: none

sizes: { train: 192, eval: 64, track: 16, probe: 40, pool: 120, validation: 40 }
training: { epochs: 1 }
snapshots: { count: 2 }
cdre: { warmup_steps: 1, design: applied }
jtt: { first_epochs: 1 }
probe: { layers: last }

experiments:
  sst2: { source: sst2, shortcuts: [capitalization, speaker_prefix] }
  mnli: { source: mnli, shortcuts: [lexical_overlap], methods: [baseline, cdre, jtt, pooled, dfr] }
