"""A project folder in which the real `snakemake` runs."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
import yaml

from shortcut_probe.pipeline.project import init

BOOKKEEPING = ("all", "total", "preflight")
REPORT = {"stamp": 1, "aggregate": 1, "figures": 1}


@dataclass
class Outcome:
    code: int
    output: str

    @property
    def jobs(self):
        """How many jobs of each rule Snakemake planned."""
        table = self.output.partition("Job stats:")[2].partition("\n\n")[0]
        counts = re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
        return {rule: int(count) for rule, count in counts if rule not in BOOKKEEPING}

    @property
    def started(self):
        return re.findall(r"^(?:local)?rule (\w+):", self.output, re.MULTILINE)


@dataclass
class Project:
    folder: Path
    environment: dict = field(default_factory=dict)

    @classmethod
    def create(cls, folder, config=None):
        init(folder)
        project = cls(folder)
        if config:
            project.configure(config)
        return project

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)  # keeps modification times
        return Project(folder)

    def configure(self, config):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def edit(self, **changes):
        config = yaml.safe_load((self.folder / "config.yaml").read_text())
        for key, value in changes.items():
            config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
        self.configure(config)

    def start(self, *arguments, output=subprocess.PIPE, **environment):
        """Jobs get one core by default, since each number of threads costs another import of torch."""
        cores = [] if {"--cores", "--profile", "--dry-run"} & {*arguments} else ["--cores", "1"]
        return subprocess.Popen(
            [sys.executable, "-m", "snakemake", *cores, *arguments],
            cwd=self.folder,
            env=os.environ | self.environment | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def attempt(self, *arguments, **environment):
        process = self.start(*arguments, **environment)
        output, _ = process.communicate()
        return Outcome(process.returncode, output)

    def run(self, *arguments, **environment):
        outcome = self.attempt(*arguments, **environment)
        assert outcome.code == 0, outcome.output
        return outcome

    def pending(self, *arguments, **environment):
        outcome = self.run("--dry-run", *arguments, **environment)
        assert outcome.jobs or "Nothing to be done" in outcome.output
        return outcome.jobs

    def cached(self, pattern):
        paths = sorted((self.folder / "results/cache").glob(pattern))
        assert paths, pattern
        return paths

    def numbers(self, name="runs.csv"):
        """All but the times, which no two runs share."""
        return pl.read_csv(self.table(name).encode()).drop("seconds", strict=False).rows()

    def table(self, name="runs.csv"):
        return (self.folder / "results/small/tables" / name).read_text()
