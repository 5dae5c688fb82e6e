"""A project folder in which the real `snakemake` runs, and what a test can read from its output."""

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

# Lines of Snakemake's table of jobs that `Outcome.jobs` leaves out, since they make no result.
BOOKKEEPING = ("all", "total", "preflight")
# Counts of jobs by rule, which tests join with `|` to say what they expect to run.
REPORT = {"stamp": 1, "aggregate": 1, "figures": 1}  # a study's tables and figures
ONE_RUN = {
    "finetune": 1,
    "extract_snapshots": 1,
    "extract_final": 3,
    "intervene": 1,
    "probe": 2,
    "conflict": 1,
}
# These add the untrained model's job of each measure to the run's own.
NEW_STEP_0 = {"extract_pretrained": 1, "probe": 3}  # on new probe rows
NEW_VIEWS = {"extract_pretrained": 1, "intervene": 1, "conflict": 2}  # on new evaluation rows
ALL_PROBES = {"probe": 3, "conflict": 2}  # those of one run and of its untrained model


@dataclass
class Outcome:
    """The exit code of one call of Snakemake, and its standard output and error together."""

    code: int
    output: str

    @property
    def jobs(self):
        """Return how many jobs of each rule Snakemake planned."""
        table = self.output.partition("Job stats:")[2].partition("\n\n")[0]
        counts = re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)
        return {rule: int(count) for rule, count in counts if rule not in BOOKKEEPING}

    @property
    def started(self):
        """Return the rule of each job that Snakemake started, in order."""
        return re.findall(r"^(?:local)?rule (\w+):", self.output, re.MULTILINE)


@dataclass
class Project:
    """A folder that `shortcut-probe init` wrote, and the extra environment variables of its runs."""

    folder: Path
    environment: dict = field(default_factory=dict)

    @classmethod
    def create(cls, folder, config=None):
        """Write a new project. Without a config it holds the default study."""
        init(folder)
        project = cls(folder)
        if config:
            project.configure(config)
        return project

    def copy(self, folder):
        """Return a copy that keeps the files' dates, which Snakemake compares, but not the environment."""
        shutil.copytree(self.folder, folder, symlinks=True)
        return Project(folder)

    def configure(self, config):
        """Replace the whole of config.yaml."""
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    def edit(self, **changes):
        """Change keys of config.yaml. A dict is merged into its section, one level deep."""
        config = yaml.safe_load((self.folder / "config.yaml").read_text())
        for key, value in changes.items():
            config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
        self.configure(config)

    def start(self, *arguments, output=subprocess.PIPE, **environment):
        """Start Snakemake in a process group of its own, and return the process without waiting.

        Keywords are environment variables. Jobs get one core by default, since each number of threads
        costs another import of torch.
        """
        needs_cores = {"--cores", "--profile", "--dry-run"}.isdisjoint(arguments)
        cores = ["--cores", "1"] if needs_cores else []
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
        """Run Snakemake to its end, and return the outcome even if it failed."""
        process = self.start(*arguments, **environment)
        output, _ = process.communicate()
        return Outcome(process.returncode, output)

    def run(self, *arguments, **environment):
        """Run Snakemake, assert that it succeeded, and return the outcome."""
        outcome = self.attempt(*arguments, **environment)
        assert outcome.code == 0, outcome.output
        return outcome

    def pending(self, *arguments, **environment):
        """Return how many jobs of each rule a dry run plans."""
        outcome = self.run("--dry-run", *arguments, **environment)
        # Output that could not be parsed must not pass for a finished study.
        assert outcome.jobs or "Nothing to be done" in outcome.output
        return outcome.jobs

    def cached(self, pattern):
        """Return the sorted paths in the cache that match a glob, and assert that there is one."""
        paths = sorted((self.folder / "results/cache").glob(pattern))
        assert paths, pattern
        return paths

    def table(self, name="runs.csv"):
        """Return the text of a table of the study named `small`."""
        return (self.folder / "results/small/tables" / name).read_text()

    def numbers(self, name="runs.csv"):
        """Return the rows of a CSV table without the column `seconds`, which no two runs share."""
        table = pl.read_csv(self.table(name).encode())
        return table.drop("seconds", strict=False).rows()
