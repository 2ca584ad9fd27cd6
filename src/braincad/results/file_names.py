"""Names for the files made from scans."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from braincad.cohort.cohort import Entry


def file_stems(entries: Sequence[Entry]) -> list[str]:
    """A distinct name for each scan: its own, with its folders too where scans share one."""
    stems = [entry.source.stem for entry in entries]
    shared = Counter(stem.casefold() for stem in stems)
    names, taken = [], Counter[str]()
    for entry, stem in zip(entries, stems, strict=True):
        if shared[stem.casefold()] > 1:
            folders = re.findall(r"[\w-]+", str(PurePath(entry.image).parent))
            stem = "_".join([*folders[-3:], stem])[-200:]
        name = stem
        while taken[name.casefold()]:
            taken[stem.casefold()] += 1
            name = f"{stem}_{taken[stem.casefold()]}"
        taken[name.casefold()] += 1
        names.append(name)
    return names
