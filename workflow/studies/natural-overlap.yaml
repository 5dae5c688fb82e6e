# Both papers' questions about one natural shortcut. In MNLI, a pair with a high word overlap is mostly
# entailment. No row is edited or chosen for that, so the ratio is the one that MNLI has.
#   tables/by_set.md          which method does best on HANS, where overlap misleads
#   tables/measures.md        CDRE beside LS, and whether the fault is in the head or the encoder
#   figures/cdre_and_ls.png   both measures against the gap
name: natural-overlap
analysis: separability
source: mnli
# This MiniLM has learned to compare two texts on search queries, and has seen no NLI data.
models: [cross-encoder/ms-marco-MiniLM-L6-v2]
shortcuts: [lexical_overlap]
ratios: [natural]
methods: [baseline, jtt, poe, cdre, dfr]
evaluate: [mnli_m, hans]
seeds: [42, 35, 470]

sizes: { train: 12000, eval: 1500, track: 100, probe: 500, pool: 400 }
training: { epochs: 2, learning_rate: 1.0e-4, warmup: 0.06 }
jtt: { first_epochs: 1 }
probe: { layers: all }
parallel_runs: 2
