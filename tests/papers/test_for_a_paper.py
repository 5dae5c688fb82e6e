"""What a user takes into a paper of their own: tables as LaTeX, and figures as PDF."""

import shutil
import subprocess

import matplotlib
import pytest
from support.studies import ROOT

from shortcut_probe.report.style import grid, save_figure, with_legend
from shortcut_probe.report.typesetting import Panel, write_panels

# Cells that would break a LaTeX table if they were not escaped.
AWKWARD = ["[a]", "*b", r"\input{x}", "100% & $5 #1 a_b ^ ~ <c> |d|", "-1.5 ± 0.2", "é\n\nü"]


def test_a_pdf_has_no_title_and_the_png_has(tmp_path):
    """Two figures differ only in their titles, so their PDFs must be the same and their PNGs must not."""

    def saved(title):
        figure, axes = grid(title, 1, 1)
        axes[0, 0].set(visible=True, title="A panel")
        # These settings leave the PDF's text readable in its bytes.
        with matplotlib.rc_context({"pdf.use14corefonts": True, "pdf.compression": 0}):
            save_figure(figure, tmp_path / "figure")
        return [(tmp_path / f"figure.{suffix}").read_bytes() for suffix in ("pdf", "png")]

    pdf, png = saved("One title")
    other_pdf, other_png = saved("Another")
    assert pdf == other_pdf
    assert png != other_png
    assert b"panel" in pdf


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
    """One document holds every stored table, and a long one of awkward cells."""
    folder = tmp_path / "mine/tables"
    folder.mkdir(parents=True)
    rows = [{"Label": text, text: "1"} for text in AWKWARD] * 20
    write_panels(folder / "awkward", [Panel(" ".join(AWKWARD), rows)], AWKWARD)
    files = [folder / "awkward.tex", *(ROOT / "results/measured").glob("*/tables/*.tex")]
    assert len(files) > 10
    body = "\\clearpage\n".join(file.read_text() for file in files)
    assert body.count(r"\begin{table}") == body.count(r"\caption{") == body.count(r"\label{tab:")
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    for _ in range(2):  # LaTeX reads the labels back on its second pass
        done = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b""
        )
        assert done.returncode == 0, done.stdout[-2000:]
    log = done.stdout.decode(errors="replace")
    assert [fault for fault in ("multiply defined", "undefined", "too large for page") if fault in log] == []
