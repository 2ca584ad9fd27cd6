"""Input that is already in memory: images, and data frames whose cells may hold them."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from braincad.cohort.manifest import Row, check_name, folder_names
from braincad.cohort.tables import Table, heading_key, make_table
from braincad.errors import Finding, InputError
from braincad.io.formats import split_name
from braincad.io.scan import Scan
from braincad.io.source import ScanSource, is_image

_FRAME_NAME = "the data frame"


class ImageNamer:
    """Gives images in memory distinct names, by which tables and results can refer to them."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def reserve(self, names: Iterable[str]) -> None:
        """Keep the names of files from being given to images in memory."""
        self._taken.update(names)

    def name(self, image: object, *, is_mask: bool = False) -> str:
        """Return a new name for an image: that of its file, or one such as array-1."""
        file = _file_of(image)
        base = file.name.strip() if file else _kind_of(image, is_mask)
        check_name(base)
        while True:
            self._counts[base] += 1
            count = self._counts[base]
            name = f"{base} ({count})" if file else f"{base}-{count}"
            if file and count == 1:
                name = base
            if name not in self._taken:
                self._taken.add(name)
                return name


def memory_row(image: object, name: str) -> Row:
    """Make the row of a scan in memory. The path of its file, if any, may tell whose it is."""
    source = ScanSource.from_memory(image, name=name)
    row = Row(name, source, (), "", source.format)
    if file := _file_of(image):
        return row._replace(folders=folder_names(str(file.parent)), stem=split_name(file.name)[0])
    return row


def _file_of(image: object) -> Path | None:
    """Return the file from which a nibabel image was loaded, or to which it was saved."""
    name = image.get_filename() if hasattr(image, "get_filename") else None
    return Path(name) if name else None


def _kind_of(image: object, is_mask: bool) -> str:
    if is_mask:
        return "mask"
    if isinstance(image, np.ndarray):
        return "array"
    return "scan" if isinstance(image, Scan) else "image"


def frame_table(frame: pd.DataFrame, namer: ImageNamer, findings: list[Finding]) -> Table:
    """Turn a data frame into the table that it would be as a CSV file.

    The images in its `image` and `mask` columns become the table's `images`, and their names
    fill those cells. Messages refer to a row by its index, or by its position if the index repeats.
    """
    row_numbers = list(frame.index) if frame.index.is_unique else list(range(len(frame)))
    header, columns, images = [], [], {}
    for heading, values in _columns(frame):
        key = heading_key(heading)
        if key in ("image", "mask"):
            cells, named = _image_cells(values, key, row_numbers, namer)
            images[heading] = named
        elif values.dtype == object and any(map(is_image, values)):
            text = f"The column {heading} holds arrays or images, so it is not a covariate."
            findings.append(Finding("note", text))
            continue
        else:
            cells = _text_cells(values)
        header.append(heading)
        columns.append(cells)
    if not any(header):
        raise InputError(f"{_FRAME_NAME} is empty. Add an image column, with a row for each scan.")
    rows = zip(row_numbers, zip(*columns, strict=True), strict=True)
    return replace(make_table(_FRAME_NAME, tuple(header), rows), images=images)


def _columns(frame: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    """Yield each column with its heading as text. A named index, such as patient, is a column."""
    headings = [_heading(name) for name in frame.columns]
    keys = set(map(heading_key, headings))
    for level, name in enumerate(frame.index.names):
        if name is not None and heading_key(_heading(name)) not in keys:
            yield _heading(name), pd.Series(frame.index.get_level_values(level))
    for heading, (_, values) in zip(headings, frame.items(), strict=True):
        yield heading, values


def _heading(name: object) -> str:
    """Write a heading as text. The levels of a MultiIndex are joined by underscores."""
    levels = name if isinstance(name, tuple) else (name,)
    return "_".join(str(level) for level in levels if _text(level)).strip()


def _image_cells(
    values: pd.Series, key: str, row_numbers: Sequence[object], namer: ImageNamer
) -> tuple[list[str], dict[str, object]]:
    """Write a column of paths and images as text, and return the images by their new names."""
    items = list(values.array)
    cells = ["" if is_image(item) else _text(item) for item in items]
    namer.reserve(map(str.strip, cells))
    images = {}
    for row, item in enumerate(items):
        if is_image(item):
            cells[row] = namer.name(item, is_mask=key == "mask")
            images[cells[row]] = item
        elif not (pd.api.types.is_scalar(item) or isinstance(item, os.PathLike)):
            raise InputError(
                f"{_FRAME_NAME}, row {row_numbers[row]}: the {key} is of type "
                f"{type(item).__name__}. Give a path, a NumPy array or a nibabel image."
            )
    return cells, images


def _text_cells(values: pd.Series) -> list[str]:
    if values.dtype.kind == "M":  # pandas writes dates without a time if none has one
        values = values.astype(str).where(values.notna())
    return [_text(value) for value in values.array]


def _text(value: object) -> str:
    """Write a value as text. A missing one is blank, and 1.0 is 1 as it is in a spreadsheet."""
    if isinstance(value, str):
        return str.__str__(value)  # a member of a str Enum would give its name
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)
