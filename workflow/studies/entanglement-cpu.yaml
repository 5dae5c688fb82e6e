# The entanglement study cut down to about an hour on two cores: small models, fewer rows, one seed.
# The sizes come from that budget. The runs are short, so they take a higher rate and an earlier warm-up.
name: entanglement-cpu
ratios: [0, 0.5, 0.9, 0.99]
seeds: [42]
parallel_runs: 2

source: sst2
sizes: { train: 1000, eval: 400, track: 40, probe: 100, pool: 200 }
training: { epochs: 2, batch_size: 32, accumulation: 1, learning_rate: 1.0e-4 }
cdre: { warmup_steps: 10 }

# MiniLM is a quarter of distilgpt2's cost, which MNLI's long rows need. It is uncased: no capitalization.
experiments:
  capitalization-sweep: &capitalization
    shortcuts: [capitalization]
    models: [distilbert/distilgpt2]
  speaker-sweep: &speaker
    shortcuts: [speaker_prefix]
    models: [distilbert/distilgpt2, sentence-transformers/all-MiniLM-L6-v2]
  overlap-sweep: &overlap
    source: mnli
    shortcuts: [lexical_overlap]
    models: [sentence-transformers/all-MiniLM-L6-v2]
    sizes: { train: 2000, eval: 1000, track: 60, probe: 200 }
  capitalization-mitigation: { <<: *capitalization, ratios: [0.99], methods: [baseline, cdre, jtt] }
  speaker-mitigation: { <<: *speaker, ratios: [0.99], methods: [baseline, cdre, jtt] }
  overlap-mitigation: { <<: *overlap, ratios: [0.99], methods: [baseline, cdre, jtt] }
