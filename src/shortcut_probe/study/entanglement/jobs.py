"""The jobs of an entanglement experiment. What goes into each key is decided here, and only here."""

from itertools import product
from typing import Any

from shortcut_probe.study.analysis import Run
from shortcut_probe.study.entanglement.config import Entanglement
from shortcut_probe.study.graph import JobGraph, load, named, reading
from shortcut_probe.study.job import Job, readable_part
from shortcut_probe.study.registry import (
    DESIGNS,
    METHODS,
    OWN_SOURCE,
    SHORTCUTS,
    SOURCES,
    STAGE_VERSIONS,
    VIEWS,
)


def add_runs(graph: JobGraph, experiment: Entanglement) -> list[Run]:
    source, runs = graph.source(experiment.source), []
    for shortcut, model in product(experiment.shortcuts, experiment.models):
        weights = graph.model(model)
        for ratio, method, seed in product(experiment.ratios, experiment.methods, experiment.seeds):
            cell: Run = {"source": experiment.source, "shortcut": shortcut, "model": model.title}
            cell |= {"ratio": ratio, "method": method, "seed": seed}
            runs.append(cell | {"jobs": named(_add_run(graph, experiment, cell, source, weights))})
    return runs


def _add_run(graph: JobGraph, experiment: Entanglement, cell: Run, source: Job, model: Job) -> dict[str, Job]:
    shortcut, method, sizes = cell["shortcut"], cell["method"], experiment.sizes
    about = SOURCES.get(experiment.source, OWN_SOURCE)
    task = {
        "source": source.key,
        "labels": about.task_labels,
        "shortcut": _versioned(shortcut, SHORTCUTS[shortcut].version, experiment)
        if shortcut in SHORTCUTS
        else graph.own_shortcut(shortcut),
    }
    reader: dict[str, Any] = {
        "model": model.key,
        "tokens": experiment.tokens.model_dump(exclude=None if about.has_pairs else {"pair_template"}),
    }
    rows = task | {"ratio": cell["ratio"], "seed": cell["seed"]}
    task_name = f"{experiment.source}-{shortcut}"
    rows_name = f"{task_name}-r{cell['ratio']:g}-s{cell['seed']}"
    model_name = readable_part(model.key)
    name = f"{model_name}-{rows_name}-{method}"

    check = graph.add("check", f"{model_name}-{task_name}", task | reader, {"model": model, "source": source})
    dataset = graph.add("dataset", rows_name, rows | {"sizes": sizes.model_dump()}, {"source": source})

    # The keys below hold the sizes of the sets that they read, not the dataset's key: a set's rows
    # do not depend on the sizes of the others, so a larger evaluation set retrains nothing.
    reader |= {"precision": experiment.precision, "dataset_version": STAGE_VERSIONS["dataset"]}
    tracked: dict[str, Any] = {
        "probe": sizes.probe,
        "track": sizes.track,
        "readings": [
            reading([f"probe_{design}" for design in DESIGNS], "all", experiment.snapshots.pooling),
            reading([f"tracked_{view}" for view in VIEWS]),
        ],
    }
    training = {
        "sizes": sizes.model_dump(include={"train", "pool"} if METHODS[method].uses_pool else {"train"}),
        "method": _versioned(method, METHODS[method].version, experiment),
        "training": experiment.training.model_dump(),
        "snapshots": experiment.snapshots.count,
        # Temporary snapshots can be read only once, so another reading needs a run of its own.
        "read_once": None
        if graph.study.keep == "all"
        else tracked | {"version": STAGE_VERSIONS["extract_snapshots"]},
    }

    def tracking(steps: int) -> dict[str, Any]:
        probed = steps * len(DESIGNS) * sizes.probe
        return load(probed + steps * len(VIEWS) * sizes.track, about.tokens_per_row, {"all": probed})

    epochs = experiment.training.epochs + experiment.options(method).get("first_epochs", 0)
    cost = load(epochs * sizes.train, about.tokens_per_row) | {"snapshots": experiment.snapshots.count - 1}
    inputs = {"model": model, "dataset": dataset, "check": check}
    run = graph.add("finetune", name, rows | reader | training, inputs, load=cost)
    # Probe and tracked rows are the same at every ratio, so step 0 is too.
    untuned = graph.add(
        "extract_pretrained",
        f"{model_name}-{task_name}-s{cell['seed']}",
        task | {"seed": cell["seed"]} | reader | tracked,
        inputs,
        load=tracking(1),
    )
    inputs, reader = {"run": run, "dataset": dataset}, reader | {"run": run.key}
    snapshots = graph.add(
        "extract_snapshots", name, reader | tracked, inputs, load=tracking(experiment.snapshots.count)
    )
    views = {"eval": sizes.eval, "readings": [reading(VIEWS)]}
    final = graph.add(
        "extract_final",
        name,
        reader | views,
        inputs,
        load=load(len(VIEWS) * sizes.eval, about.tokens_per_row),
    )

    def probe(states: Job) -> Job:
        settings = {"states": states.key} | experiment.probe.model_dump()
        return graph.add("probe", readable_part(states.key), settings, {"states": states})

    jobs = {"run": run, "untuned": untuned, "snapshots": snapshots, "final": final}
    return jobs | {"untuned_probe": probe(untuned), "probe": probe(snapshots)}


def _versioned(name: str, version: int, experiment: Entanglement) -> dict[str, Any]:
    return {"name": name, "version": version, "options": experiment.options(name)}
