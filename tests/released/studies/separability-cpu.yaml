# The separability study cut down to about an hour on two cores: a small encoder tuned on samples, and a
# public checkpoint as it is. The sizes come from that budget. The runs are short, so they take a higher rate.
name: separability-cpu
analysis: separability
models: [sentence-transformers/all-MiniLM-L6-v2]
seeds: [42, 35, 470]
parallel_runs: 2

sizes: { train: 6000, eval: 2000, track: 500, project: 2000 }
training: { epochs: 1, learning_rate: 1.0e-4 }

experiments:
  mnli:
    <<: &tracked { evaluate: [mnli_m, hans], snapshots: { every: 60, sets: [mnli_m, hans] } }
    project: hans
    repair: { challenge: hans, draws: 1 }
  mnli-samples:
    <<: *tracked
    seeds: [42]
    evaluate: [mnli_mm, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
  data-size: { <<: *tracked, fractions: [0.1, 0.3, 1] }
  balancing: { <<: *tracked, selections: [all, balanced], project: hans }
  balancing-control: { <<: *tracked, selections: [balanced, random, all], seeds: [42] }
  paraphrase: { source: qqp, project: paws, sizes: { train: 2400, eval: 1500 } }
  snli: { source: snli, seeds: [42], sizes: { train: 4000, eval: 1000 } }
  # Its makers tuned it on all of SNLI and MNLI.
  checkpoint:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [hans, mnli_mm]
    sizes: { eval: all }
    project: hans
    repair: { challenge: hans, ordinary: mnli_mm }
  checkpoint-samples:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [mnli_m, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
