# Table 1's capitalization row on the model of smollm-sweep.yaml, with the pool alone as a control.
# The baselines run first. If their clean accuracy at 99% is within 2 points of chance in every seed, no method
# could show a gain. Then the ratio becomes the highest of 95% and 90% at which that is not so.
name: smollm-table1
seeds: [42, 35, 470]
keep: none

source: sst2
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
shortcuts: [capitalization]
ratios: [0.99]
sizes: { train: 10000, eval: 2000, probe: 100, track: 40 }
training: { epochs: 3, batch_size: 32, accumulation: 2, learning_rate: 1.0e-4 }
intervention: { layers: 5 }

experiments:
  smollm-crossed: { methods: [baseline, cdre, jtt, pooled] }
  smollm-applied: { methods: [baseline, cdre, pooled], cdre: { design: applied } }
  smollm-unbiased: { ratios: [0] }
