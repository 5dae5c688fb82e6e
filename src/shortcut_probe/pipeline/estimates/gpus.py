"""The kinds of GPU that a profile can name, and how they are recognised in a site's own names for them.

The figures are the maker's published peaks, without sparsity, for the slowest version of each card. None has
been measured here.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

USABLE_GPU_SHARE = 0.9  # of a GPU's memory


@dataclass(frozen=True)
class Gpu:
    """What the data sheet says of one kind of GPU."""

    name: str
    gigabytes: tuple[int, ...]  # the memory of each version
    bf16_teraflops: float  # 0 if it has no bf16, so that it computes in fp32
    fp32_teraflops: float
    terabytes: float  # per second, to and from its memory


# From the slowest to the fastest.
GPUS = (
    Gpu("T4", (16,), 0, 8.1, 0.3),
    Gpu("V100", (16, 32), 0, 14, 0.9),
    Gpu("L4", (24,), 121, 30.3, 0.3),
    Gpu("A10", (24,), 125, 31.2, 0.6),
    Gpu("A40", (48,), 150, 37.4, 0.696),
    Gpu("L40S", (48,), 362, 91.6, 0.864),
    Gpu("A100", (40, 80), 312, 19.5, 1.555),
    Gpu("H100", (80, 94), 756, 51, 2.0),
    Gpu("H200", (141,), 835, 60, 4.8),
)
CARD_RESOURCE = "gpu_card"  # names the card where nothing else does. It is not passed to SLURM.
# The resources of a job that may select its GPU. The first one that names a known card counts.
SELECTING_RESOURCES = ("gpu_model", "gres", "constraint", "slurm_partition")
# A part of a card, such as the MIG slice a100_1g.5gb, has neither the speed nor the memory of a whole one.
PART_OF_A_CARD = re.compile(r"\dg\.\d+gb|(?<![a-z])(mig|mps|shard)(?![a-z])")


def named_gpu(resources: Mapping[str, str]) -> Gpu | None:
    """Return the GPU that a job with these resources will get, or None if they do not make that certain."""
    keys = [CARD_RESOURCE] if CARD_RESOURCE in resources else SELECTING_RESOURCES
    names = [resources[key].lower() for key in keys if key in resources]
    if any(map(PART_OF_A_CARD.search, names)):
        return None
    return next(filter(None, map(_gpu_in, names)), None)


def _gpu_in(name: str) -> Gpu | None:
    """Return the card in a name. Of a choice, such as "a100|v100", take the least speed and memory."""
    choices = [_cards_in(choice) for choice in re.split("[,|]", name)]
    if not all(choices):
        return None
    cards = [card for choice in choices for card in choice]
    slowest = min(cards, key=lambda card: [gpu.name for gpu in GPUS].index(card.name))
    return replace(slowest, gigabytes=min(card.gigabytes for card in cards))


def _cards_in(name: str) -> list[Gpu]:
    """Return the cards in a name such as "gpu:tesla_v100_32gb:1". A stated memory selects that version."""
    numbers = {int(number) for number in re.findall(r"\d+", name)}
    cards = []
    for gpu in GPUS:
        # "a100l" and "gpua100x4" hold an A100. But "a1000" and "a10g" are other cards, and "short4" is none.
        ending = r"(?!\d)" if len(gpu.name) > 3 else r"(?![a-z\d])"
        if re.search(rf"(^|[^a-z]|gpu|tesla|nvidia){gpu.name.lower()}{ending}", name):
            stated = tuple(size for size in gpu.gigabytes if size in numbers)
            cards.append(replace(gpu, gigabytes=stated or gpu.gigabytes))
    return cards
