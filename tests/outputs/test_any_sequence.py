"""Whatever came before in a folder, a run gives what a fresh one gives, and the user's files stay whole."""

import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from support.reviews import inside, leaning_on, reviews
from support.texts import planted

from shortcut_probe import audit, compare, repair
from shortcut_probe.errors import UserError

pytestmark = pytest.mark.usefixtures("short_audits")
TRAIN = planted(reviews(300, 11), inside("zebra"), 0.3, "neg")
DATA = planted(reviews(180, 2), inside("zebra"), 0.3, "neg")
MODELS = [leaning_on(), leaning_on("zebra"), leaning_on("zebra", -1.5), leaning_on("[A-Z]{3}")]
TABLES = [DATA, DATA.tail(-9), DATA.with_columns(pl.col("text").str.replace("room", "zebra"))]
COMMANDS = st.sampled_from(["audit", "repair", "compare"])
PLACES = ["notes.txt", "model/config.json", "repaired/config.json", "cache/mine", "report.html", "train.csv"]


def run(command, model, table, out, calls=None):
    """Run a command on one of MODELS and one of TABLES, and return its JSON without the hashes.

    `calls` is an iterator with an item for each call that the model answers before it is interrupted.
    """

    def predict(texts):
        if calls is not None and next(calls, None) is None:
            raise KeyboardInterrupt
        return ["pos" if score > 0.5 else "neg" for score in MODELS[model](texts)]

    data = TABLES[table]
    if command == "audit":
        result = audit(predict, data, train=TRAIN, out=out)
    elif command == "repair":
        result = repair(predict, data, train=TRAIN, out=out, cues="word:zebra")
    else:
        result = compare(predict, MODELS[0], data, train=TRAIN, out=out, cues="word:zebra")
    return result.to_dict() | {"fingerprints": None, "key": None}


@cache
def fresh(command, model, table):
    """Return what the command gives with no output folder, and so with nothing left by an earlier run."""
    return run(command, model, table, out=None)


class Folder(RuleBasedStateMachine):
    """One output folder, to which hypothesis applies these rules in any order."""

    def __init__(self):
        super().__init__()
        self.out = Path(mkdtemp())
        self.model = 0
        self.table = 0
        self.theirs = {}  # the name of each file that the user saved -> its text

    @rule(model=st.integers(0, len(MODELS) - 1), command=COMMANDS)
    def retrain(self, model, command):
        self.model = model
        self.run_again(command)

    @rule(table=st.integers(0, len(TABLES) - 1))
    def edit_the_data(self, table):
        self.table = table

    @rule(name=st.sampled_from(PLACES))
    def save_a_file(self, name):
        (self.out / name).parent.mkdir(exist_ok=True)
        (self.out / name).write_text(self.theirs.setdefault(name, f"my {name}"))

    @rule(command=COMMANDS, calls=st.integers(1, 30), moves=st.integers(0, 2))
    def kill(self, command, calls, moves):
        """Interrupt a run after so many calls of the model, or after so many files were put in place."""
        allowed = iter([shutil.move] * moves)

        def move(*paths):
            real = next(allowed, None)
            if real is None:
                raise KeyboardInterrupt
            real(*paths)

        with suppress(KeyboardInterrupt, UserError), patch.object(shutil, "move", move):
            run(command, self.model, self.table, self.out, iter(range(calls)))

    @rule(command=COMMANDS)
    def run_again(self, command):
        try:
            found = run(command, self.model, self.table, self.out)
        except UserError as error:
            in_the_way = {"audit": "report.html", "repair": "train.csv"}[command]
            assert in_the_way in self.theirs
            assert in_the_way in str(error)
        else:
            assert found == fresh(command, self.model, self.table)

    @invariant()
    def the_users_files_are_whole(self):
        assert {name: (self.out / name).read_text() for name in self.theirs} == self.theirs

    def teardown(self):
        shutil.rmtree(self.out)


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=6, stateful_step_count=8)
