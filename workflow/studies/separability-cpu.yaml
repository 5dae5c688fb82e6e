# The separability study at a size for two cores: a small encoder tuned on samples, and a public checkpoint as it is.
# The encoder has learned to compare two texts on search queries, and has seen no NLI data. It and its learning
# rate were chosen on rows set aside from MNLI's training split. The sizes and epochs come from the time budget.
name: separability-cpu
analysis: separability
models: [cross-encoder/ms-marco-MiniLM-L6-v2]
seeds: [42, 35, 470]
parallel_runs: 2

sizes: { train: 27000, eval: 2000, track: 500, project: 2000 }
training: { epochs: 2, learning_rate: 1.0e-4 }

experiments:
  mnli:
    <<: &tracked { evaluate: [mnli_m, hans], snapshots: { every: 400, sets: [mnli_m, hans] } }
    project: hans
    repair: { challenge: hans, labels: [16, 32, 64, 128, 256] }
  mnli-samples:
    <<: *tracked
    evaluate: [mnli_mm, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
  data-size: { <<: *tracked, fractions: [0.1, 1] }
  balancing: { <<: *tracked, selections: [all, balanced], project: hans }
  paraphrase: { source: qqp, project: paws, sizes: { train: 11000 } }
  # Its makers tuned it on all of SNLI and MNLI.
  checkpoint:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [hans, mnli_mm]
    sizes: { eval: 9000 }
    project: hans
    repair: { challenge: hans, ordinary: mnli_mm }
  checkpoint-samples:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [mnli_m, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
