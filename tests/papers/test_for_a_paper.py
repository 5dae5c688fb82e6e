"""Tables as LaTeX, figures as PDF, and the page of measured results."""

import shutil
import subprocess
import sys

import matplotlib
import pytest
from support.studies import ROOT

from shortcut_probe.report.style import grid, save_figure, with_legend
from shortcut_probe.report.typesetting import Panel, write_panels

AWKWARD = ["[a]", "*b", r"\input{x}", "100% & $5 #1 a_b ^ ~ <c> |d|", "-1.5 ± 0.2", "é\n\nü"]


def test_a_pdf_has_no_title_and_the_png_has(tmp_path):
    def saved(title):
        figure, axes = grid(title, 1, 1)
        axes[0, 0].set(visible=True, title="A panel")
        with matplotlib.rc_context({"pdf.use14corefonts": True, "pdf.compression": 0}):
            save_figure(figure, tmp_path / "figure")
        return [(tmp_path / f"figure.{suffix}").read_bytes() for suffix in ("pdf", "png")]

    (pdf, png), (other_pdf, other_png) = saved("One title"), saved("Another")
    assert (pdf == other_pdf, png == other_png, b"panel" in pdf) == (True, False, True)


def test_a_long_legend_stays_inside_its_figure():
    figure, axes = grid("Title", 1, 1)
    for index in range(4):
        axes[0, 0].plot([0, 1], label=f"A long name for the line number {index}")
    (legend,) = with_legend(figure).legends
    figure.draw_without_rendering()
    assert 0 <= legend.get_window_extent().x0 < legend.get_window_extent().x1 <= figure.bbox.width
    assert len(legend.texts) == 4


@pytest.mark.skipif(
    not shutil.which("pdflatex"), reason="needs TeX: apt-get install texlive-latex-recommended"
)
def test_every_table_compiles_with_a_caption_and_a_label_of_its_own_and_fits_its_page(tmp_path):
    (folder := tmp_path / "mine/tables").mkdir(parents=True)
    rows = [{"Label": text, text: "1"} for text in AWKWARD] * 20
    write_panels(folder / "awkward", [Panel(" ".join(AWKWARD), rows)], AWKWARD)
    files = [folder / "awkward.tex", *(ROOT / "results/measured").glob("*/tables/*.tex")]
    assert len(files) > 10
    body = "\\clearpage\n".join(file.read_text() for file in files)
    assert body.count(r"\begin{table}") == body.count(r"\caption{") == body.count(r"\label{tab:")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    for _ in range(2):
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
        )
        assert done.returncode == 0, done.stdout[-2000:]
    log = done.stdout.decode(errors="replace")
    assert [fault for fault in ("multiply defined", "undefined", "too large for page") if fault in log] == []


def test_the_results_page_is_what_the_stored_tables_give():
    program = "from benchmarks.measured.page import render; print(render(), end='')"
    page = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert page == (ROOT / "docs/results.md").read_text(), "Run: make measured ARGS=--only"
