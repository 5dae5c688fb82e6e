# Singh's entanglement study with the paper's models and sizes: 184 runs of 1B models, for a GPU.
# Both models are gated: accept their licences on the hub, then run `hf auth login`.
name: entanglement
models: [meta-llama/Llama-3.2-1B, google/gemma-3-1b-it]
ratios: [0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
seeds: [42, 35, 470, 3407]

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
  sst2-mitigation:
    source: sst2
    shortcuts: [capitalization, speaker_prefix]
    ratios: [0.99]
    methods: [baseline, cdre, jtt]
    seeds: [42]
    sizes: { train: 10000, eval: 2000, probe: 100 }
  mnli-mitigation:
    source: mnli
    shortcuts: [lexical_overlap]
    ratios: [0.99]
    methods: [baseline, cdre, jtt]
    seeds: [42]
    sizes: { train: 10000, eval: 2000, probe: 500 }
