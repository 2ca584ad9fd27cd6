"""The table outlines.csv that `segment` writes, read as a cohort with those masks.

Its column ``image`` holds the names that the user gave, and ``source`` the paths from its folder.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from braincad.cohort.tables import Table, heading_key

_OWN_HEADING = re.compile(
    r"method|prompt|found|voxels|size(unit)?|lesions|seg|source"
    r"|(dice|sensitivity)\d*|hausdorff95|specificity|accuracy"
)


def is_own_heading(heading: str) -> bool:
    """Tell whether a column is one of those that describe an outline, and so no covariate."""
    return bool(_OWN_HEADING.fullmatch(heading_key(heading)))


def is_outlines(table: Table) -> bool:
    """Recognise the table, however it was edited, as long as its paths start where they did."""
    has_columns = all(map(table.find, ("source", "prompt", "found")))
    return has_columns and any(m.startswith("masks/") for m in table.cells(table.find("mask")))


def by_scan(table: Table, labels: Mapping[int, str | None]) -> tuple[Table, dict[int, str | None]]:
    """Name each scan by its path, and join the rows that it has for several lesions.

    `labels` has the lines that are kept. The first line of a scan and label gets all their masks.
    """
    image, mask, source = (table.require(name, "") for name in ("image", "mask", "source"))
    names = zip(table.columns[source], table.columns[image], strict=True)
    images, masks = [path or name for path, name in names], list(table.columns[mask])
    scans = defaultdict(list)
    for line, label in labels.items():
        scans[images[line], label].append(line)
    for lines in scans.values():
        masks[lines[0]] = "|".join(filter(None, (masks[line] for line in lines)))
    joined = replace(table, columns={**table.columns, image: images, mask: masks})
    return joined, {lines[0]: label for (_, label), lines in scans.items()}
