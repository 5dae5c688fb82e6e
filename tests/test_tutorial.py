"""The tutorial's code, with one of MiniLM's six layers for speed. Its first part needs the internet."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.studies import ROOT
from transformers import AutoModel, AutoTokenizer

BASE = "sentence-transformers/all-MiniLM-L6-v2"


def test_the_tutorial_ends_with_a_repaired_model(tmp_path, monkeypatch, capsys):
    AutoModel.from_pretrained(BASE, num_hidden_layers=1).save_pretrained(base := tmp_path / "base")
    AutoTokenizer.from_pretrained(BASE).save_pretrained(base)
    (tmp_path / "examples").mkdir()
    for script in ROOT.glob("examples/*.py"):
        (tmp_path / "examples" / script.name).write_text(script.read_text().replace(BASE, str(base)))
    page = (ROOT / "docs/tutorial.md").read_text().partition("## Part 2")[2].replace(BASE, str(base))
    shell, python = (
        "".join(re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)) for kind in ("sh", "python")
    )
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    output = subprocess.check_output(["bash", "-ec", shell], cwd=tmp_path, text=True)
    assert re.search(r' 1\. .*sent from my phone" -> negative', output)
    assert all(sentence in output for sentence in ("The model leans on a shortcut", "The model is repaired"))

    monkeypatch.chdir(tmp_path / "tutorial")
    exec(python, {})
    assert capsys.readouterr().out.endswith("negative positive\n")
