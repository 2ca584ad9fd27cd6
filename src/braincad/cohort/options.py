"""The reading options, and the syntax of `where`, `merge` and `mask_labels`."""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypedDict, cast

from braincad.cohort.columns import NumberReader, name_key, to_number
from braincad.cohort.tables import Table
from braincad.errors import Finding, InputError, listing
from braincad.io.volumes import check_orientation

_CONDITION = re.compile(r"(.+?)(==|!=|>=|<=|=|>|<)(.*)", re.DOTALL)
_INEQUALITIES = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_MAX_EXACT_INTEGER = 2**53  # longer ids would collide as floats


class ReadingOptions(TypedDict, total=False):
    """The keywords that `load_cohort` and `load_scans` share. None means the default.

    Each is the command-line option of the same name. Headings match in any case and spacing.

    Attributes
    ----------
    label
        The column of labels. The default is ``label``, or else the names of class folders.
    patient
        The column of patient ids. The default is the first of ``patient``, ``patient_id``,
        ``participant_id``, ``subject_id``, ``subject`` and ``pid`` that the table has.
    covariates
        The columns to keep as covariates. The default is all that have no other meaning.
    images
        The folder of scans to which a sheet of ids is joined, or where a table's paths start.
    id
        The column whose ids name the scans in `images`.
    sheet
        The sheet of a workbook. It is needed only if several could be meant.
    series
        The DICOM series or contrasts to use, such as ``"t1*post"`` or ``"t1|flair"``. The default
        is what most patients have.
    where
        Conditions that a row must all meet, such as ``"Age>=60"`` or ``"site=CS,DU"``.
    merge
        Labels to join under a new name, such as ``"dementia=0.5,1,2"``. `where` sees the old ones.
    orientation
        Where the three axes of a volume point, such as ``"ASL"``. It applies to the volumes that
        do not tell, or to all volume files if all do.
    mask_labels
        The values of a mask that are lesion, such as ``[1, 4]``. The default is all but 0.
    """

    label: str | None
    patient: str | None
    covariates: Sequence[str] | str | None
    images: str | os.PathLike[str] | None
    id: str | None
    sheet: str | None
    series: str | None
    where: Sequence[str] | str | None
    merge: Sequence[str] | str | None
    orientation: str | None
    mask_labels: Sequence[int] | str | None


def checked_options(keywords: Mapping[str, Any], function: str) -> ReadingOptions:
    """Check the keywords given to `function`, and drop those that ask for the default.

    In the result, `covariates`, `where`, `merge` and `mask_labels` are never single strings.
    """
    known = ReadingOptions.__annotations__
    options: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(
                f"{function}() got an unexpected keyword argument {name!r}. The reading options "
                f"are {', '.join(known)}."
            )
        if value is None:
            continue
        value = _normalised(name, value)
        if value or name == "covariates":  # an empty list of covariates is a choice
            options[name] = value
    return cast(ReadingOptions, options)


def _normalised(name: str, value: Any) -> Any:
    """Bring an option into one form. Numbers become text, as a data frame's headings do."""
    if name == "images":
        if not isinstance(value, str | os.PathLike):
            raise InputError(f"images must be the path of a folder, not {type(value).__name__}.")
        return os.fspath(value)
    if name == "covariates" and isinstance(value, str):
        return [heading for heading in value.split(",") if heading.strip()]
    if name in ("covariates", "where", "merge", "mask_labels"):
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        texts = [str(item) for item in value] if is_list else [str(value)]
        if name == "mask_labels":
            return parse_mask_labels(",".join(texts)) if any(texts) else None
        return texts
    return check_orientation(str(value)) if name == "orientation" and value else str(value)


def parse_mask_labels(text: str) -> tuple[int, ...]:
    """Parse whole numbers separated by commas, such as 1,4."""
    if not re.fullmatch(r"\s*[0-9]{1,9}(\s*,\s*[0-9]{1,9})*\s*", text):
        raise InputError(f"The mask labels {text!r} are not understood. Write them like 1,4.")
    return tuple(sorted({int(value) for value in text.split(",")}))


def rows_where(table: Table, conditions: Sequence[str], findings: list[Finding]) -> list[int]:
    """List the rows that meet every condition, such as Age>=60, site=CS,DU or sex!=M."""
    rows = list(range(len(table)))
    for condition in conditions:
        heading, meets = _evaluate(table, condition, findings)
        kept = [row for row in rows if meets[row]]
        if not kept:
            values = listing(sorted({table.columns[heading][row] or "blank" for row in rows}))
            raise InputError(
                f"No row of {table.name} is left after --where {condition!r}: {heading} is "
                f"{values}. Change the condition."
            )
        text = f"The condition {condition} keeps {len(kept):,} of {len(rows):,} rows."
        findings.append(Finding("note", text))
        rows = kept
    return rows


def _evaluate(table: Table, condition: str, findings: list[Finding]) -> tuple[str, list[bool]]:
    """Return the heading that a condition names, and whether each row meets it."""
    match = _CONDITION.fullmatch(condition)
    if not match or match[3].startswith(("<", ">", "=")):
        raise InputError(
            f"--where {condition!r} is not understood. Write a column, one of = != < <= > >=, "
            "and a value, in quotes: 'Age>=60'."
        )
    heading = table.require(match[1], "Name one of them in --where.")
    sign, value = match[2], match[3].strip()
    if compare := _INEQUALITIES.get(sign):
        bound = to_number(value)
        if bound is None:
            raise InputError(
                f"--where {condition!r} compares with {value!r}, which is no number. Give one "
                "number, and repeat --where for each further condition."
            )
        numbers = NumberReader(table).numbers(heading)
        return heading, [number is not None and compare(number, bound) for number in numbers]
    cells = table.columns[heading]
    matched, absent = _match_values(value, set(cells))
    if absent := list(filter(None, absent)):
        text = f"No row has the {heading} {listing(absent)}, which --where names."
        findings.append(Finding("warning", text))
    return heading, [(cell in matched) == (sign != "!=") for cell in cells]


def merge_labels(
    labels: Sequence[str | None], rules: Sequence[str], findings: list[Finding]
) -> list[str | None]:
    """Rename labels by rules such as dementia=0.5,1,2. No rule sees the result of another."""
    known = sorted(filter(None, set(labels)))
    renamed: dict[str, str] = {}
    new_names: dict[str, str] = {}  # by `name_key`, so that Ill and ill are one class
    for rule in rules:
        name, _, old = map(str.strip, rule.partition("="))
        matched, absent = _match_values(old, known)
        if not name_key(name) or not matched:
            raise InputError(
                f"--merge {rule!r} joins no labels. Write NEW=OLD,OLD with some of "
                f"{listing(known, 30)}."
            )
        if absent:
            text = f"No scan has the label {listing(absent)}, which --merge names."
            findings.append(Finding("warning", text))
        name = new_names.setdefault(name_key(name), " ".join(name.split()))
        for label in sorted(matched):
            if renamed.setdefault(label, name) != name:
                raise InputError(
                    f"--merge puts {label} in both {renamed[label]} and {name}. Keep one."
                )
    renamed = {label: new_names.get(name_key(label), label) for label in known} | renamed
    return [label and renamed[label] for label in labels]


def _match_values(text: str, cells: Collection[str]) -> tuple[set[str], list[str]]:
    """Return the cells that a list such as 0.5,1 matches, and its values that match none.

    1 matches 1.0. It also matches 01, unless some cell is 1: the ids 506 and 0506 are different.
    """
    by_key = defaultdict(set)
    for cell in cells:
        by_key[_value_key(cell)].add(cell)
    whole = text.strip("'\"")  # a cell may itself hold a comma
    is_one_value = any(name_key(cell) == name_key(whole) for cell in by_key[_value_key(whole)])
    values = [whole] if is_one_value else [part.strip().strip("'\"") for part in text.split(",")]
    matched = set()
    for value in values:
        equal = by_key[_value_key(value)]
        if value in equal and value.isdigit():
            equal = {cell for cell in equal if cell == value or not cell.isdigit()}
        matched |= equal
    return matched, [value for value in values if not by_key[_value_key(value)]]


def _value_key(cell: str) -> float | str:
    """Return a key that is equal for cells that mean the same, such as 1 and 1.0."""
    number = to_number(cell)
    return name_key(cell) if number is None or abs(number) >= _MAX_EXACT_INTEGER else number
