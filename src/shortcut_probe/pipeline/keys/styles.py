"""What decides how a study's figures look, for the key of the job that draws them."""

import hashlib
from pathlib import Path

from shortcut_probe.errors import UserError, suggest

PROJECT_RC = Path("matplotlibrc")


def style_settings(style: str | None) -> dict[str, object]:
    files = [path for path in (PROJECT_RC, Path(style or "")) if path.is_file()]
    if style and Path(style) not in files:
        require_style(style)
    return {"style": style, "style_files": [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]}


def require_style(style: str) -> None:
    import matplotlib.style

    try:
        with matplotlib.style.context(style):
            pass
    except OSError:
        names = [name for name in matplotlib.style.available if not name.startswith("_")]
        raise UserError(
            f"style: '{style}' is neither a file nor a matplotlib style. {suggest(style, names)}"
        ) from None
