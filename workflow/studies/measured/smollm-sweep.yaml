# Both SST-2 cues at every ratio, on a small instruction-tuned Llama, with the paper's sizes and recipe.
# Only the learning rate differs from the paper's: smollm-rate.yaml chose it.
name: smollm-sweep
seeds: [42, 35, 470]
keep: none

source: sst2
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
sizes: { train: 2000, eval: 500, probe: 100, track: 40 }
training: { epochs: 3, batch_size: 32, accumulation: 2, learning_rate: 1.0e-4 }
intervention: { layers: 5 }

experiments:
  smollm-sweep:
    shortcuts: [capitalization, speaker_prefix]
    ratios: [0, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
