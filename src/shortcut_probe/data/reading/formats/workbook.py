"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile

import polars as pl

from shortcut_probe.data.reading.formats.records import as_text
from shortcut_probe.data.reading.grid import table_of
from shortcut_probe.data.reading.options import require_size
from shortcut_probe.errors import UserError, listed

OLD_EXCEL = b"\xd0\xcf\x11\xe0"


def is_workbook(archive: zipfile.ZipFile) -> bool:
    return any(name.startswith("xl/") or name == "mimetype" for name in archive.namelist())


def require_extent(archive: zipfile.ZipFile) -> None:
    """A sheet is read as a full rectangle, so one far cell can take gigabytes."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/") and name.endswith(".xml"):
            sheet = archive.read(name)
            last = sheet.rfind(b"<row ", 0, max(sheet.rfind(b"</v>"), sheet.rfind(b"</is>"), 0))
            rows = re.match(rb'<row [^>]*?\br="(\d+)"', sheet[last : last + 500])
            wide = set(re.findall(rb'<c r="([A-Z]{2,3})\d+"[^>]*(?<!/)>', sheet))
            numbers = [sum((code - 64) * 26**power for power, code in enumerate(cell[::-1])) for cell in wide]
            require_size(rows=int(rows[1]) if rows else 0, columns=max(numbers, default=26))


def read_workbook(data: bytes, part: str | None, notes: list[str]) -> pl.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {name: workbook.get_sheet_by_name(name) for name in workbook.sheet_names}
    except CalamineError:
        raise UserError("it is a damaged or locked workbook. Save it again.") from None
    # A sheet of notes, or a summary, is far shorter than the data.
    longest = max(sheet.height for sheet in sheets.values())
    choices = [name for name, sheet in sheets.items() if sheet.height >= max(longest / 10, min(longest, 5))]
    if part not in sheets and (part or len(choices) > 1):
        raise UserError(f"it has the sheets {listed(sheets)}. Name one as `part`.")
    if len(sheets) > 1:
        notes.append(f"Read the sheet '{part or choices[0]}'.")
    return table_of(
        ([as_text(cell) for cell in row] for row in sheets[part or choices[0]].to_python()), notes
    )
