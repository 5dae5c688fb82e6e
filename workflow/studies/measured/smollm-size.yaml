# Whether a model of nearly three times the size changes the picture of smollm-sweep.yaml. The recipe is the same.
name: smollm-size
seeds: [42, 35, 470]
keep: none

source: sst2
models: [HuggingFaceTB/SmolLM2-360M-Instruct]
sizes: { train: 2000, eval: 500, probe: 100, track: 40 }
training: { epochs: 3, batch_size: 32, accumulation: 2, learning_rate: 1.0e-4 }
intervention: { layers: 5 }

experiments:
  smollm-size:
    shortcuts: [capitalization]
    ratios: [0, 0.9, 0.99]
