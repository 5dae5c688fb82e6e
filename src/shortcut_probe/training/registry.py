"""The methods that a config can name. Their code is named by string, so planning imports none of it."""

from dataclasses import dataclass
from typing import Any, Literal

STRENGTHS = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)  # the values of C that a head refit tries


@dataclass(frozen=True)
class MethodEntry:
    title: str
    version: int
    code: str
    # Extra labels: the pool's, or each training row's cue, or that cue with a way to edit it.
    needs: Literal["pool", "cues", "edits"] | None = None
    section: str | None = None  # of the config
    refits: bool = False  # it trains nothing, and gives the baseline's run a new last layer


_TRAINING = "shortcut_probe.training"
METHODS = {
    "baseline": MethodEntry("Baseline", 1, f"{_TRAINING}.method:Method"),
    "cdre": MethodEntry("CDRE-Reg", 1, f"{_TRAINING}.cdre:CdreRegulariser", "pool", "cdre"),
    "jtt": MethodEntry("JTT", 1, f"{_TRAINING}.jtt:JustTrainTwice", section="jtt"),
    "adaptive_cdre": MethodEntry(
        "Adaptive CDRE", 2, f"{_TRAINING}.adaptive_cdre:AdaptiveCdre", "pool", "cdre"
    ),
    "pooled": MethodEntry("Pool added", 1, f"{_TRAINING}.pooled:PoolAdded", "pool"),
    "groupdro": MethodEntry("GroupDRO", 1, f"{_TRAINING}.groupdro:GroupDro", "cues", "groupdro"),
    "poe": MethodEntry("Product of experts", 1, f"{_TRAINING}.poe:ProductOfExperts", "cues", "poe"),
    "logit_adjustment": MethodEntry(
        "Logit adjustment", 1, f"{_TRAINING}.logit_adjustment:LogitAdjustment", "cues", "logit_adjustment"
    ),
    "counterfactual": MethodEntry("Counterfactual", 1, f"{_TRAINING}.counterfactual:Counterfactual", "edits"),
    "dfr": MethodEntry("Head refit", 1, f"{_TRAINING}.refit:Refit", "pool", "refit", refits=True),
    "leace": MethodEntry("LEACE + refit", 1, f"{_TRAINING}.leace:ErasedRefit", "pool", "refit", refits=True),
}
ELSEWHERE = "external"  # the method of a checkpoint that the study did not train


def method_entry(name: str) -> MethodEntry:
    """A user's own goes by its name."""
    return METHODS.get(name) or MethodEntry("Trained elsewhere" if name == ELSEWHERE else name, 1, "")


def needs_of(method: dict[str, Any]) -> str | None:
    """`method` is that of a run's settings."""
    return method.get("needs") or method_entry(method["name"]).needs
