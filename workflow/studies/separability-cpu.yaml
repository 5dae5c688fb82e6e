# The separability study cut down to about an hour on two cores: a small encoder tuned on samples, and a
# public checkpoint as it is. The sizes come from that budget. The runs are short, so they take a higher rate.
name: separability-cpu
analysis: separability
models: [sentence-transformers/all-MiniLM-L6-v2]
seeds: [42]
parallel_runs: 2

sizes: { train: 6000, eval: 4000, track: 1000, project: 4000 }
training: { epochs: 2, learning_rate: 1.0e-4 }

experiments:
  mnli: { project: hans }
  snli: { source: snli }
  seeds: { seeds: [42, 35, 470], evaluate: [mnli_m, hans] }
  data-size: { fractions: [0.05, 0.1, 0.25, 0.5, 1], evaluate: [mnli_m, hans] }
  balancing: { selections: [all, balanced, random], evaluate: [mnli_m, hans], project: hans }
  steps: { snapshots: { every: 50 }, evaluate: [mnli_m, hans] }
  paraphrase: { source: qqp, project: paws }
  # Its makers tuned it on all of SNLI and MNLI.
  checkpoint: &checkpoint
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [hans, mnli_mm]
    sizes: { eval: all }
    project: hans
  checkpoint-samples:
    <<: *checkpoint
    evaluate: [mnli_m, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 4000 }
    project: null
