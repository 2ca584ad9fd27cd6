"""A workbook's sheets as rows of text, read by calamine."""

from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from braincad.errors import InputError


def read_workbook(path: Path) -> dict[str, list[list[str]]]:
    merges = path.suffix.lower() != ".ods"  # calamine cannot tell them there
    try:
        with CalamineWorkbook.from_path(path) as book:
            return {
                sheet.name: _rows(book.get_sheet_by_name(sheet.name, load_merged_cells=merges))
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
            }
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. Save it again as XLSX or CSV."
        ) from error


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    rows = [[_text(cell) for cell in row] for row in sheet.to_python(skip_empty_area=False)]
    # A cell merged down a column, such as a patient's id beside their scans, counts in each row.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _text(cell: object) -> str:
    """Spreadsheets hold every number as a float, and show 15 digits of it."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() else f"{cell:.15g}"
    return str(cell)
