"""Excel and OpenDocument workbooks. A sheet is read as the CSV file that it would be saved as."""

import csv
import io
from dataclasses import replace

from nlo_core.corpus.reading.delimited import read_delimited
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Table, choose_part
from nlo_core.errors import NloError

SHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_BYTES = 100_000_000
"""A sheet is parsed whole."""


def read_sheet(file: File, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum  # a served model may lack it

    if file.size > MAX_BYTES:
        raise NloError(f"{file.shown} is over the limit of {MAX_BYTES:,} bytes for a workbook. Save it as CSV.")
    with file.opened(seekable=True) as stream:
        try:
            book = CalamineWorkbook.from_filelike(stream)
            named = file.part or options.split
            shown = (each.name for each in book.sheets_metadata if named or each.visible == SheetVisibleEnum.Visible)
            sheets = {name: sheet for name in shown if (sheet := book.get_sheet_by_name(name)).height}
            name = choose_part(file, list(sheets), options.split, "sheet") if sheets else None
            rows = [] if name is None else sheets[name].to_python(skip_empty_area=False)
        except CalamineError as error:
            raise NloError(f"Cannot read {file.shown} as a workbook ({error}). Save the sheet as CSV.") from error
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_spelt(cell) for cell in row] for row in rows)
    table = read_delimited(file, iter(io.StringIO(text.getvalue(), newline=None)), options, ",")
    return replace(table, format=table.format.replace("CSV", f"sheet {name!r}"))


def _spelt(cell: object) -> str:
    """A workbook holds every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).replace("\0", "")
