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
TRAIN, DATA = (
    planted(reviews(rows, seed), inside("zebra"), 0.3, "neg") for rows, seed in ((300, 11), (180, 2))
)
MODELS = [leaning_on(), leaning_on("zebra"), leaning_on("zebra", -1.5), leaning_on("[A-Z]{3}")]
TABLES = [DATA, DATA.tail(-9), DATA.with_columns(pl.col("text").str.replace("room", "zebra"))]
COMMANDS = st.sampled_from(["audit", "repair", "compare"])
PLACES = ["notes.txt", "model/config.json", "repaired/config.json", "cache/mine", "report.html", "train.csv"]


def run(command, model, table, out, calls=None):
    def predict(texts):
        if calls is not None and next(calls, None) is None:
            raise KeyboardInterrupt
        return ["pos" if score > 0.5 else "neg" for score in MODELS[model](texts)]

    options = {"train": TRAIN, "out": out} | ({} if command == "audit" else {"cues": "word:zebra"})
    models = [predict, MODELS[0]] if command == "compare" else [predict]
    result = {"audit": audit, "repair": repair, "compare": compare}[command](
        *models, TABLES[table], **options
    )
    return result.to_dict() | {"fingerprints": None, "key": None}


fresh = cache(lambda *given: run(*given, None))


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.out, self.model, self.table, self.theirs = Path(mkdtemp()), 0, 0, {}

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
        """While the model is asked, or while the files are put in place."""
        allowed = iter([shutil.move] * moves)

        def move(*paths):
            if not (real := next(allowed, None)):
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
            assert (in_the_way in self.theirs, in_the_way in str(error)) == (True, True)
        else:
            assert found == fresh(command, self.model, self.table)

    @invariant()
    def the_users_files_are_whole(self):
        assert {name: (self.out / name).read_text() for name in self.theirs} == self.theirs

    def teardown(self):
        shutil.rmtree(self.out)


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=4, stateful_step_count=8)
