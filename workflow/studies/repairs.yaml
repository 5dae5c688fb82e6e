# Every method at the entanglement paper's models and sizes, with the three seeds that a verdict needs; for a GPU.
# It shares runs with entanglement.yaml. Both models are gated: run `hf auth login`.
name: repairs
models: [meta-llama/Llama-3.2-1B, google/gemma-3-1b-it]
seeds: [42, 35, 470]
keep: none
sizes: { train: 10000, eval: 2000, track: 500 }
probe: { layers: last } # LS at every layer would double the disk

experiments:
  sst2-unbiased: &sst2
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    ratios: [0]
  mnli-unbiased: &mnli
    source: mnli
    shortcuts: [lexical_overlap]
    ratios: [0.5]
    sizes: { probe: 500 }
  sst2-mitigation:
    <<: *sst2
    ratios: [0.99]
    methods: &methods
      [baseline, cdre, jtt, adaptive_cdre, pooled, groupdro, poe, logit_adjustment, counterfactual, dfr, leace]
  mnli-mitigation: { <<: *mnli, ratios: [0.99], methods: *methods }
