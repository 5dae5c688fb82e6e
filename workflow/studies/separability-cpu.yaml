# The separability study at a size for two cores: a small encoder tuned on samples, and a public checkpoint
# as it is. The recipe is that of the overlap task in entanglement-cpu.yaml.
name: separability-cpu
analysis: separability
models: [cross-encoder/ms-marco-MiniLM-L6-v2] # it has seen no NLI data
seeds: [42, 35, 470]
parallel_runs: 2

sizes: { train: 12000, eval: 2000, track: 500, project: 1000 }
training: { epochs: 1, learning_rate: 1.0e-4 }

experiments:
  mnli:
    <<: &tracked { evaluate: [mnli_m, hans], snapshots: { every: 125, sets: [mnli_m, hans] } }
    project: hans
    repair: { challenge: hans, draws: 1 }
  mnli-samples:
    <<: *tracked
    seeds: [42]
    evaluate: [mnli_mm, snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
  data-size: { <<: *tracked, fractions: [0.1, 1] }
  balancing: { <<: *tracked, selections: [all, balanced], project: hans }
  paraphrase: { source: qqp, project: paws, sizes: { train: 4000, eval: 1500 } }
  # Its makers tuned it on all of SNLI and MNLI.
  checkpoint:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [hans, mnli_mm]
    sizes: { eval: 4000 }
    project: hans
    repair: { challenge: hans, ordinary: mnli_mm }
  checkpoint-samples:
    models: [{ id: cross-encoder/nli-MiniLM2-L6-H768, finetuned: true }]
    evaluate: [snli, sick, st_lm, st_n, st_wo, st_nu]
    sizes: { eval: 1000 }
