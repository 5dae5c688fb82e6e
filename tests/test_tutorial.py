"""The tutorial's code, exactly as it stands in the docs. Its first part needs the internet."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.studies import ROOT


def test_the_tutorial_ends_with_a_repaired_model(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/tutorial.md").read_text().partition("## Part 2")[2]
    shell, python = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("sh", "python")
    )
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    output = subprocess.check_output(["bash", "-ec", shell], cwd=tmp_path, text=True)
    assert re.search(r' 1\. .*sent from my phone" -> negative', output)
    assert all(sentence in output for sentence in ("The model leans on a shortcut", "The model is repaired"))

    monkeypatch.chdir(tmp_path / "tutorial")
    exec(python, {})
    assert capsys.readouterr().out.endswith("negative positive\n")
