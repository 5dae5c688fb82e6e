# The entanglement study cut down to under two hours on two cores: small models, every method, three seeds.
# The sizes come from that budget. The runs are short, so they take a higher rate and an earlier warm-up.
name: entanglement-cpu
seeds: [42, 35, 470]
ratios: [0, 0.5, 0.99]
parallel_runs: 2

source: sst2
sizes: { train: 1000, eval: 300, track: 40, probe: 100, pool: 200, validation: 100 }
training: { epochs: 1, batch_size: 16, accumulation: 1, learning_rate: 1.0e-4 }
snapshots: { count: 3 }
cdre: { warmup_steps: 10 }
jtt: { first_epochs: 1 }

# MiniLM is a quarter of distilgpt2's cost. It is uncased, so capitalization needs distilgpt2.
experiments:
  capitalization-sweep: &capitalization
    shortcuts: [capitalization]
    models: [distilbert/distilgpt2]
  speaker-sweep: &speaker
    shortcuts: [speaker_prefix]
    models: [sentence-transformers/all-MiniLM-L6-v2]
  overlap-sweep: &overlap
    source: mnli
    shortcuts: [lexical_overlap]
    models: [sentence-transformers/all-MiniLM-L6-v2]
    sizes: { train: 1200, eval: 600, validation: 200 }
  capitalization-mitigation:
    <<: *capitalization
    ratios: [0.99]
    methods: &methods [baseline, cdre, jtt, adaptive_cdre, pooled, groupdro, poe, dfr, leace]
    cdre: { design: [crossed, applied] } # its CDRE is high only under `applied`, so try both
  speaker-mitigation: { <<: *speaker, ratios: [0.99], methods: *methods }
  overlap-mitigation: { <<: *overlap, ratios: [0.99], methods: *methods }
