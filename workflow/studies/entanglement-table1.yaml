# Table 1 of Singh's paper: three methods at a ratio of 99%, with the paper's models, sizes and seed; for a GPU.
# Its 18 runs are shared with entanglement.yaml, which adds the seeds and controls that a verdict needs.
# Both models are gated: accept their licences on the hub, then run `hf auth login`.
name: entanglement-table1
models: [meta-llama/Llama-3.2-1B, google/gemma-3-1b-it]
ratios: [0.99]
methods: [baseline, cdre, jtt]
seeds: [42]
keep: none

sizes: { train: 10000, eval: 2000, track: 500 }
probe: { layers: last }

experiments:
  sst2: { source: sst2, shortcuts: [capitalization, speaker_prefix] }
  mnli: { source: mnli, shortcuts: [lexical_overlap], sizes: { probe: 500 } }
