"""The training methods that a study's config can name.

Their classes are named in strings, so that planning a study does not import torch. A *cue* is the feature of
a text that could serve as a shortcut, and the *pool* is a small set of rows in which it is independent of the
label.
"""

from dataclasses import dataclass
from typing import Any, Literal

# The inverse strengths of the L2 penalty that a head refit tries.
REFIT_C_VALUES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
# These stand as the method of a model that the study does not train, each with its title.
EXTERNAL_METHOD = "external"  # a checkpoint that was fine-tuned elsewhere
FROZEN_METHOD = "frozen"  # a model as it was fetched, which has no head and so gives no answers
PROMPTED_METHOD = "prompted"  # a language model that answers a prompt
UNTRAINED_METHODS = {
    EXTERNAL_METHOD: "Trained elsewhere",
    FROZEN_METHOD: "Frozen",
    PROMPTED_METHOD: "Prompted",
}


@dataclass(frozen=True)
class MethodEntry:
    """What planning and reporting need to know about a method."""

    title: str  # shown in tables and figures
    version: int  # part of the cache key: raise it when the method's results change
    code: str  # the class, as "module:name". It is not part of any key, so the class may move.
    # The extra labels that it uses: the pool's, each training row's cue, or that cue with a way to edit it.
    needs: Literal["pool", "cues", "edits"] | None = None
    section: str | None = None  # the section of the config that holds its settings
    refits: bool = False  # whether it only gives the baseline's model a new last layer, and trains nothing


_TRAINING = "shortcut_probe.training"
_METHODS = f"{_TRAINING}.methods"
METHODS = {
    "baseline": MethodEntry("Baseline", 1, f"{_TRAINING}.method:Method"),
    "cdre": MethodEntry("CDRE-Reg", 1, f"{_METHODS}.cdre:CdreRegulariser", "pool", "cdre"),
    "jtt": MethodEntry("JTT", 1, f"{_METHODS}.jtt:JustTrainTwice", section="jtt"),
    "adaptive_cdre": MethodEntry("Adaptive CDRE", 2, f"{_METHODS}.cdre:AdaptiveCdre", "pool", "cdre"),
    "pooled": MethodEntry("Pool added", 1, f"{_METHODS}.cdre:PoolAdded", "pool"),
    "groupdro": MethodEntry("GroupDRO", 1, f"{_METHODS}.groupdro:GroupDro", "cues", "groupdro"),
    "poe": MethodEntry("Product of experts", 1, f"{_METHODS}.logit_offsets:ProductOfExperts", "cues", "poe"),
    "logit_adjustment": MethodEntry(
        "Logit adjustment", 1, f"{_METHODS}.logit_offsets:LogitAdjustment", "cues", "logit_adjustment"
    ),
    "counterfactual": MethodEntry("Counterfactual", 1, f"{_METHODS}.counterfactual:Counterfactual", "edits"),
    "dfr": MethodEntry("Head refit", 1, f"{_TRAINING}.refit:Refit", "pool", "refit", refits=True),
    "leace": MethodEntry("LEACE + refit", 1, f"{_METHODS}.leace:ErasedRefit", "pool", "refit", refits=True),
}


def method_entry(name: str) -> MethodEntry:
    """Return a method's entry. A user's own method and an untrained model get one with only a title."""
    if name in METHODS:
        return METHODS[name]
    return MethodEntry(UNTRAINED_METHODS.get(name, name), 1, "")


def extra_labels_needed(method: dict[str, Any]) -> str | None:
    """Return "pool", "cues", "edits" or None, given the `method` part of a run's settings.

    The settings of a user's own method say what it needs. For a built-in method, its entry does.
    """
    return method.get("needs") or method_entry(method["name"]).needs
