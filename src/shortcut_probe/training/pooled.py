"""The regulariser's fair control: the baseline, with the balanced pool among its training rows."""

from dataclasses import replace

import numpy as np

from shortcut_probe.training.method import Method
from shortcut_probe.training.run import Examples, Run


class PoolAdded(Method):
    def __init__(self, run: Run) -> None:
        train, pool = run.train, run.pools["crossed"]
        rows = Examples(train.tokens + pool.tokens, np.concatenate([train.labels, pool.labels]))
        super().__init__(replace(run, train=rows))
