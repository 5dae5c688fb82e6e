"""A cue to test, with what the training rows say about it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.stats import hypergeom

from shortcut_probe.auditing import rulings
from shortcut_probe.auditing.inputs import Inputs
from shortcut_probe.auditing.rulings import Ruling
from shortcut_probe.cues.cue import Cue, EditableCue
from shortcut_probe.cues.evidence import Corpus
from shortcut_probe.cues.kinds import Kinds
from shortcut_probe.cues.pools import Style, Swap, Terms
from shortcut_probe.cues.tokens import spaced
from shortcut_probe.stats import share

SIGNIFICANT = 0.001
STRONG = 0.25  # how much commoner a style or a length is in one label than in another
LARGE_CLASS = 100  # rows


@dataclass(frozen=True)
class Suspect:
    cue: Cue
    name: str
    label: str | None  # that it points at, if that is known
    predicts_label: bool  # in the training rows
    coverage: float  # of the training rows
    ruling: Ruling
    sides: tuple[str, ...] = ()  # the labels that a style points at
    first_fresh_row: int = 0  # the model's answers on those before it helped to choose this cue


@dataclass
class Judge:
    inputs: Inputs
    corpus: Corpus
    kinds: Kinds
    expected: list[str]

    @cached_property
    def _expected(self) -> set[str]:
        return set(map(spaced, self.expected))

    def suspect(self, cue: Cue, label: str | None = None, ruling: Ruling | None = None) -> Suspect:
        rows, data = self.corpus.rows, self.inputs.data
        if cue.type == "column":  # a scan drops a column that leaks
            rows = self.inputs.train.rows
        in_data, mask = cue.detect(data), cue.detect(rows)
        enriched = label or most_enriched(mask, rows["label"])
        predicts = p_value(mask, rows["label"], enriched) * len(self.corpus.label_names) < SIGNIFICANT
        if isinstance(cue, EditableCue):
            examples = rows if isinstance(cue, Swap) else rows.filter(mask)
            cue = cue.as_in(examples if mask.any() else data)
        name = cue.name(self.inputs.files["data"].text_columns)
        if self.rulings_on(cue, name):
            ruling = rulings.RULED
        elif ruling is None:
            ruling = self._ruling(cue, enriched, predicts)
            if ruling in (rulings.STYLE, rulings.LENGTH) and _spread(mask, rows["label"]) < STRONG:
                ruling = rulings.MILD
            if ruling.status != rulings.LEARNED and predicts and cue.terms:
                is_shifted = differs((mask, rows["label"] == enriched), (in_data, data["label"] == enriched))
                ruling = rulings.SHIFTED if is_shifted else ruling
        shares = rows.with_columns(has=mask).group_by("label").agg(pl.col("has").mean())
        sides = sorted(shares.filter(pl.col("has") > mask.mean())["label"]) if isinstance(cue, Style) else []
        return Suspect(
            cue, name, enriched if predicts else label, predicts, float(mask.mean()), ruling, tuple(sides)
        )

    def rulings_on(self, cue: Cue, name: str) -> set[str]:
        """A user's ruling names a cue as `--cue` or the report does, or by its words, or by its list."""
        names = [name, cue.spec(len(self.inputs.train.text_columns) > 1), getattr(cue, "title", "")]
        names += [self.kind_of(cue) or "", *(cue.terms if len(cue.terms) == 1 else [])]
        names += [f"word:{term}" for term in cue.terms if len(cue.terms) == 1]
        if cue.type == "slot":
            names.append(cue.description()[0])
        terms = {*cue.terms} if cue.terms and {*cue.terms} <= self._expected else set()
        return ({*map(spaced, names)} | terms) & self._expected

    def kind_of(self, cue: Cue) -> str | None:
        return next(
            (kind for kind, terms in self.kinds.items() if cue.terms and {*cue.terms} <= {*terms}), None
        )

    def _ruling(self, cue: Cue, label: str, predicts: bool) -> Ruling:
        if isinstance(cue, Style):
            return rulings.STYLE
        if not cue.terms:
            by_type = {"negation": rulings.NEGATION, "length": rulings.LENGTH, "longer": rulings.LENGTH}
            return by_type.get(cue.type, rulings.FORM)
        if type(cue) is Swap:
            pool = Terms(",".join(cue.terms), field=cue.field)
            return rulings.of_a_swap(cue.title, self.corpus.evidence(pool, label), predicts)
        return rulings.of_words(cue, self.corpus.evidence(cue, label), self.kind_of(cue), predicts)


def differs(first: tuple[np.ndarray, pl.Series], second: tuple[np.ndarray, pl.Series]) -> bool:
    """Each is (has the cue, has the label). Is the second's log odds ratio surely far below the first's?"""
    (in_first, first_labels), (in_second, second_labels) = first, second
    # Where the second's rows agree with the cue, or lack it, its ratio is low only because they are few.
    halfway = 50 * (first_labels.to_numpy()[in_first].mean() + second_labels.to_numpy().mean())
    if not in_second.any() or share(second_labels.to_numpy()[in_second]).high > halfway:
        return False
    ratios, variances = [], []
    for mask, labels in (first, second):
        cells = np.bincount(2 * mask + labels.to_numpy(), minlength=4) + 0.5
        ratios.append(np.log(cells) @ [1, -1, -1, 1])
        variances.append((1 / cells).sum())
    return bool(ratios[1] < ratios[0] / 3 and ratios[0] - ratios[1] > 3.5 * np.sqrt(sum(variances)))


def _spread(mask: np.ndarray, labels: pl.Series) -> float:
    """Between two labels. A label with few rows is set only against all of the others."""
    sides = [(labels == label).to_numpy() for label in labels.unique()]
    shares = [mask[side].mean() for side in sides if side.sum() >= LARGE_CLASS] or [0]
    return float(max(np.ptp(shares), *(abs(mask[side].mean() - mask[~side].mean()) for side in sides)))


def p_value(mask: np.ndarray, labels: pl.Series, label: str) -> float:
    is_label = (labels == label).to_numpy()
    return float(hypergeom.sf((mask & is_label).sum() - 1, len(mask), is_label.sum(), mask.sum()))


def most_enriched(mask: np.ndarray, labels: pl.Series) -> str:
    def z(label: str) -> float:
        is_label = (labels == label).to_numpy()
        return float(((mask & is_label).sum() - mask.sum() * is_label.mean()) / (is_label.std() + 1e-12))

    return str(max(labels.unique().sort(), key=z))
