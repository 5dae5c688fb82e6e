"""The studies of the two papers, one folder each.

The pipeline imports nothing from here. Instead, `register` tells it where each paper's code is, and
`shortcut_probe/__init__.py` calls that before any other module of the package can run.
"""

from shortcut_probe.pipeline.registry import (
    ANALYSES,
    METRICS,
    PREDICTIONS,
    ROWS,
    ProbeStage,
    Stage,
    register_stages,
)

_ENTANGLEMENT = "shortcut_probe.papers.entanglement"
_SEPARABILITY = "shortcut_probe.papers.separability"

# These choose the rows that a model is trained and scored on.
ROW_STAGES = {
    "dataset": Stage(1, f"{_ENTANGLEMENT}.stages:dataset", (ROWS,)),
    "training_set": Stage(1, f"{_SEPARABILITY}.rows:training_set", (ROWS,)),
    "evaluation_set": Stage(1, f"{_SEPARABILITY}.rows:evaluation_set", (ROWS,)),
}
# These measure something on stored hidden states, or are the control for such a measure.
MEASURING_STAGES = {
    "probe": ProbeStage(
        3, f"{_ENTANGLEMENT}.stages:probe", (METRICS, "directions.safetensors"), by_layer=True
    ),
    "own_metric": ProbeStage(1, f"{_ENTANGLEMENT}.stages:own_metric"),
    "repair": ProbeStage(1, f"{_ENTANGLEMENT}.stages:repair", ("head.safetensors", PREDICTIONS)),
    "separability": ProbeStage(2, f"{_SEPARABILITY}.probing:separability"),
    "bag_of_words": ProbeStage(1, f"{_SEPARABILITY}.probing:bag_of_words"),
    "project": ProbeStage(1, f"{_SEPARABILITY}.probing:project", ("points.parquet",)),
    "few_labels": ProbeStage(1, f"{_SEPARABILITY}.probing:few_labels", ("curves.parquet",)),
}


def register() -> None:
    """Add both papers' stages and analyses to the pipeline's registry. It imports none of their code."""
    register_stages(ROW_STAGES, before="check_method")
    register_stages(MEASURING_STAGES, before="aggregate")
    ANALYSES["entanglement"] = f"{_ENTANGLEMENT}:ENTANGLEMENT"
    ANALYSES["separability"] = f"{_SEPARABILITY}:SEPARABILITY"
