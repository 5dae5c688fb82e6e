"""Open the finished study: its table of runs, one run's files and states, and a figure."""

import shortcut_probe

study = shortcut_probe.load_study("results/focal")
print(study.runs.select("ratio", "method", "settings", "gap", "norm_crossed"))

run = study.run(method="focal", ratio=0.95)
print(run.losses.tail(3), run.predictions.head(3), run.checkpoint)

states = run.states(layer=-1)
print(states.values.shape, states.labels[:3], states.groups[:3], states.rows["text"][0])

study.figure("layers-norm", style="ggplot").savefig("norm.svg")
