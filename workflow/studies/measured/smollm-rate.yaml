# Chooses the learning rate of the other SmolLM2 studies. It trains with no bias, and the winner is chosen on
# balanced rows from the training split. The candidates are the paper's rate, and 5 and 25 times that.
name: smollm-rate
seeds: [42]
keep: none

source: sst2
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
shortcuts: [capitalization]
ratios: [0]
sizes: { train: 2000, eval: 500, probe: 100, track: 40, validation: 400 }
training: { epochs: 3, batch_size: 32, accumulation: 2, learning_rate: [1.0e-4, 2.0e-5, 5.0e-4] }
intervention: { layers: 0 }
