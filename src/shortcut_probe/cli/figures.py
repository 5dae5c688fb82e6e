"""Draw a study's figures and report again, from its tables alone."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("study", type=Path, metavar="STUDY", help="its folder, such as results/demo")
    parser.add_argument("--style", help="a matplotlib style's name, or its file")
    parser.add_argument("--out", type=Path, metavar="DIR", help="in place of the study's folder")


def run(arguments: Namespace) -> int:
    from shortcut_probe.pipeline.stages.drawing import Drawing

    drawing, out = Drawing(arguments.study, arguments.style), arguments.out or arguments.study
    drawing.replace_in(out)
    print(f"Drew {len(drawing.names)} figures in {out / 'figures'}.")
    return 0
