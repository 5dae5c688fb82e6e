"""Run the code in part 2 of docs/tutorial.md. Part 1 is not run, because it needs the internet."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.studies import ROOT
from transformers import AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def code_blocks(page: str, language: str) -> str:
    """Return all of a Markdown page's fenced code in one language, as one script."""
    return "".join(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL))


def test_the_tutorial_ends_with_a_repaired_model(tmp_path, monkeypatch, capsys):
    """For speed, the page and its example scripts get a copy of MiniLM with one of its six layers."""
    base = tmp_path / "base"
    AutoModel.from_pretrained(MINILM, num_hidden_layers=1).save_pretrained(base)
    AutoTokenizer.from_pretrained(MINILM).save_pretrained(base)
    (tmp_path / "examples").mkdir()
    for script in ROOT.glob("examples/*.py"):
        (tmp_path / "examples" / script.name).write_text(script.read_text().replace(MINILM, str(base)))
    page = (ROOT / "docs/tutorial.md").read_text()
    part_two = page.partition("## Part 2")[2].replace(MINILM, str(base))

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    output = subprocess.check_output(["bash", "-ec", code_blocks(part_two, "sh")], cwd=tmp_path, text=True)
    assert re.search(r' 1\. .*sent from my phone" -> negative', output)
    assert "The model leans on a shortcut" in output
    assert "The model is repaired" in output

    monkeypatch.chdir(tmp_path / "tutorial")
    exec(code_blocks(part_two, "python"), {})
    assert capsys.readouterr().out.endswith("negative positive\n")
