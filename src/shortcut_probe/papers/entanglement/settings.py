"""What this analysis's own stages are told."""

from shortcut_probe.pipeline.keys.settings import Settings, Variant


class DatasetSettings(Settings):
    labels: list[str]
    shortcut: Variant
    ratio: float
    seed: int
    sizes: dict[str, int]
    refits: bool = False
    edits: bool = False  # a method needs the training rows in every form


class ProbeSettings(Settings):
    C: float
    standardize: bool
    test_fraction: float
    permutations: int
    deep_fraction: float
    seed: int


class MetricSettings(Settings):
    code: str  # its hash
    deep_fraction: float


class RepairSettings(Settings):
    method: Variant
