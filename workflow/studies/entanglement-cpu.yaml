# The entanglement study at a size for two cores: small models that can do their tasks, and three seeds.
# Each recipe was chosen on unbiased rows set aside from the training split. The runs are short, so they take
# a higher rate and an earlier warm-up than the paper's.
name: entanglement-cpu
seeds: [42, 35, 470]
parallel_runs: 2

source: sst2
sizes: { eval: 600, track: 40, probe: 100, pool: 200, validation: 100 }
training: { epochs: 1, batch_size: 32, accumulation: 1 }
snapshots: { count: 3 }
cdre: { warmup_steps: 10 }
jtt: { first_epochs: 1 }

experiments:
  # MiniLM is a quarter of DistilRoBERTa's cost, but it is uncased.
  capitalization-sweep: &capitalization
    shortcuts: [capitalization]
    models: [distilbert/distilroberta-base]
    ratios: [0, 0.99]
    sizes: { train: 1200, eval: 400 }
    training: { batch_size: 16, learning_rate: 5.0e-5 }
  speaker-sweep: &speaker
    shortcuts: [speaker_prefix]
    models: [sentence-transformers/all-MiniLM-L6-v2]
    ratios: [0, 0.99]
    sizes: { train: 4000 }
    training: { learning_rate: 2.0e-4 }
  # This MiniLM has learned to compare two texts on search queries, and has seen no NLI data.
  overlap-sweep: &overlap
    source: mnli
    shortcuts: [lexical_overlap]
    models: [cross-encoder/ms-marco-MiniLM-L6-v2]
    ratios: [0.5, 0.99]
    sizes: { train: 4000, validation: 200 }
    training: { learning_rate: 1.0e-4 }
  capitalization-mitigation:
    <<: *capitalization
    ratios: [0.99]
    methods: &methods [baseline, cdre, jtt, counterfactual, dfr, leace]
  speaker-mitigation:
    <<: *speaker
    ratios: [0.99]
    methods: [baseline, cdre, jtt, pooled, counterfactual, dfr, leace]
  overlap-mitigation: { <<: *overlap, ratios: [0.99], methods: *methods }
