"""Match scans to a model, or to each other, by their kind and the names of their contrasts.

A name is only a hint, so a scan whose name tells nothing is taken as it comes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from braincad.cohort.cohort import Cohort, Entry
from braincad.cohort.layouts import sequences
from braincad.cohort.layouts.contrast_names import with_contrast_names
from braincad.cohort.layouts.naming import tokens
from braincad.errors import Finding, ScanError
from braincad.io.scan import Scan
from braincad.io.source import ScanSource
from braincad.report.wording import and_list

Names = tuple[str, ...]

# One word in a file's name may be a time point or a diagnosis, such as t1 or PD. It stands for a
# cohort's contrast only if nearly all scans have it.
_MIN_NAMED_SHARE = 0.9
_OTHER_TIME_POINT = re.compile(r"(?i)(?<![a-z0-9])t[03-9](?![a-z0-9])")
_UNNAMED = "unnamed"


@dataclass(frozen=True)
class ScanKind:
    """The scans that a model takes. As text it is a phrase such as "volumes with 2 contrasts"."""

    n_contrasts: int
    contrasts: Names  # Their names in order, if the training scans told them.
    pictures: bool
    volumes: bool

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        """Describe the scans that `read_cohort` has kept."""
        is_volume = cohort["n_slices"] > 1
        count = int(cohort["n_contrasts"][0])
        return cls(count, cohort.schema.contrasts, not is_volume.all(), bool(is_volume.any()))

    def __str__(self) -> str:
        kinds = (["2D slices"] if self.pictures else []) + (["volumes"] if self.volumes else [])
        counted = "one contrast" if self.n_contrasts == 1 else f"{self.n_contrasts} contrasts"
        return f"{and_list(kinds)} with {_spell(self.contrasts) if self.contrasts else counted}"

    def mismatch(self, n_slices: int, n_contrasts: int, whose: str) -> str | None:
        """Say why a scan of this shape does not suit, in words that follow the scan's name."""
        if n_slices > 1 and not self.volumes:
            return f"is a volume, but {whose} only 2D slices. Give slices, or train on volumes."
        if n_slices == 1 and not self.pictures:
            return f"is a 2D slice, but {whose} only volumes. Give volumes, or train on slices."
        if n_contrasts != self.n_contrasts:
            names = f" ({'|'.join(self.contrasts)})" if self.contrasts else ""
            return f"has {n_contrasts} contrast(s), but {whose} {self.n_contrasts}{names}."
        return None


def match_contrasts(
    cohort: Cohort, wanted: Names, whose: str, among: np.ndarray | None = None
) -> tuple[Cohort, dict[int, str]]:
    """Have the scans, or those `among` selects, read as the `wanted` contrasts in that order.

    Also give the cause for each scan whose names show that it cannot be, by its position.
    """
    if not wanted:
        return cohort, {}
    sources, problems, changed = list(cohort["source"]), {}, []
    for index, (entry, names) in enumerate(zip(cohort.entries, _names(cohort), strict=True)):
        if names in ((), wanted) or (among is not None and not among[index]):
            continue
        positions = _positions(names, wanted)
        if positions == list(range(len(names))):
            continue
        if positions is None:
            remedy = (
                f"Give {'|'.join(wanted)}, or if the name misleads, rename the file or write "
                f"?contrasts={','.join(wanted)} after it in a table."
            )
            if len(names) < len(wanted):
                remedy = (
                    f"Give them all, as {'|'.join(wanted)} in a table or as a folder of volumes."
                )
            cause = f"is named as {and_list(names)}, but {whose} {and_list(wanted)}"
            problems[index] = f"{entry.image} {cause}. {remedy}"
            continue
        source = entry.source.with_contrasts(positions)
        if _moves_box(entry, source):
            problems[index] = (
                f"{entry.image} has its box on the grid of {names[0]}, but {whose} {wanted[0]} "
                f"first, whose grid differs. Give {'|'.join(wanted)}, with a box on that grid."
            )
            continue
        sources[index] = source
        changed.append(entry.image)
    if changed:
        text = f"{len(changed)} scan(s) are read as {'|'.join(wanted)}, which is what {whose}."
        finding = Finding("note", text, tuple(changed))
        cohort = cohort.with_columns(source=sources).with_findings(finding)
    return cohort, problems


def settle_contrasts(
    cohort: Cohort, training: np.ndarray, whose: str
) -> tuple[Cohort, Names, dict[int, str]]:
    """Put a cohort's contrasts in the order that most of its `training` scans have.

    Also give the names that a model of those scans may remember, and the cause for each scan that
    has other contrasts. The scans outside `training` are treated as that model would treat them.
    """
    names = _names(cohort)
    known = [each for each, trains in zip(names, training, strict=True) if each and trains]
    usual = _commonest(known)
    if len(set(usual)) < len(usual):  # A repeated name does not tell which contrast is which.
        return cohort, (), {}
    # A scan with another number of contrasts is refused for that when it is read.
    alike = [each for each in known if len(each) == len(usual)]
    if len(usual) > 1:
        is_settled = len(alike) >= training.sum() / 2
    else:
        n_voting = training.sum() - (len(known) - len(alike))
        is_settled = len(set(alike)) == 1 and len(alike) >= _MIN_NAMED_SHARE * n_voting
    if is_settled:
        among = ~training | np.array([len(each) == len(usual) for each in names])
    else:
        among = np.array([sorted(each) == sorted(usual) for each in names])
        if known and (new := set(map(frozenset, filter(None, names))) - set(map(frozenset, known))):
            others = and_list(sorted("|".join(sorted(each)) for each in new))
            text = (
                f"Test scans are named as {others}, and no training scan is. Check the contrasts."
            )
            cohort = cohort.with_findings(Finding("warning", text))
    cohort, problems = match_contrasts(cohort, usual, whose, among)
    return cohort, usual if is_settled else (), problems


def with_contrast_column(cohort: Cohort) -> Cohort:
    """Add the column ``contrast``, and report contrasts whose order is only assumed.

    The column is blank unless names differ, since being named at all says nothing of the pixels.
    """
    names = np.array(["|".join(each) for each in _names(cohort)], object)
    cohort = cohort.with_columns(contrast=names if len(set(names) - {""}) > 1 else "")
    return cohort.with_findings(*_assumed_order(cohort, names == ""))


def _names(cohort: Cohort) -> list[Names]:
    """Name each scan's contrasts, unless its t1 or t2 may well be a time point."""
    sources = cohort["source"]
    names = [_source_names(source) for source in sources]
    if not {("t1",), ("t2",)}.intersection(names):
        return names
    counts_visits = any(_OTHER_TIME_POINT.search(source.stem) for source in sources)

    def is_doubtful(source: ScanSource, name: str) -> bool:
        if not source.files or source.format == "DICOM" or name not in ("t1", "t2"):
            return False
        if not sequences.contrast_in(source.stem):  # Only its folder names it.
            return source.files[0].parent.name.casefold() == name
        words = tokens(source.stem)
        return name in words and (counts_visits or "flair" in words)  # As in p1_t1_flair.

    pairs = zip(sources, names, strict=True)
    return [() if is_doubtful(source, "|".join(own)) else own for source, own in pairs]


def _source_names(source: ScanSource) -> Names:
    """Give the standard names of the contrasts that a source is read as, if they are known."""
    names = [sequences.spelled_contrast(name) or name.casefold() for name in source.contrast_names]
    if not names:
        told: list[str | None] = []
        if source.image and isinstance(source.image.content, Scan):
            told = [sequences.contrast_in(name) for name in source.image.content.contrast_names]
        elif source.counts and source.format != "TIFF":  # One TIFF may hold several contrasts.
            firsts = (source.files[at] for at in accumulate(source.counts[:-1], initial=0))
            told = [
                "".join(with_contrast_names(ScanSource((file,))).contrast_names) for file in firsts
            ]
        # One contrast with no name is still told from the others, but two are not.
        names = [name or _UNNAMED for name in told]
        if not any(told) or len(set(names)) < len(names):
            return ()
    return tuple(names[at] for at in source.selected or range(len(names)))


def _positions(names: Names, wanted: Names) -> list[int] | None:
    """Find the `wanted` contrasts among `names`. An unnamed one stands for the only one left."""
    lacking, spare = set(wanted) - set(names), set(names) - set(wanted)
    if len(lacking) == len(spare) == 1 and _UNNAMED in lacking | spare:
        return [names.index(min(spare) if name in lacking else name) for name in wanted]
    return None if lacking else [names.index(name) for name in wanted]


def _assumed_order(cohort: Cohort, unnamed: np.ndarray) -> Iterator[Finding]:
    """Report the scans of several contrasts whose order no names confirm."""
    count, wanted = cohort["n_contrasts"][0], cohort.schema.contrasts
    if count > 1 and not wanted:
        yield Finding(
            "note",
            f"The {count} contrasts are not known by name, so their order is assumed to be the "
            "same in every scan, in training and afterwards.",
        )
    elif count > 1 and unnamed.any():
        yield Finding(
            "warning",
            f"The names of {unnamed.sum()} scan(s) do not tell their contrasts, so their order is "
            f"assumed to be {'|'.join(wanted)}. If it is another, name the files by contrast or "
            "list them in that order.",
            cohort.names(unnamed),
        )


def _commonest(names: Sequence[Names]) -> Names:
    """Find the commonest number of contrasts, then set, then order, whatever the rows' order."""
    sizes, sets, orders = Counter(map(len, names)), Counter(map(frozenset, names)), Counter(names)

    def rank(each: Names) -> tuple[int, ...]:
        return sizes[len(each)], -len(each), sets[frozenset(each)], orders[each]

    return max(sorted(orders), key=rank, default=())


def _moves_box(entry: Entry, source: ScanSource) -> bool:
    """Tell whether `source` lies on another grid than the one on which the box was drawn."""
    if entry.box is None or source.files[:1] == entry.source.files[:1]:
        return False
    try:
        old, new = entry.source.read(), source.read()
    except ScanError:
        return False  # It is reported with the other unreadable scans.
    return old.shape != new.shape or not np.allclose(old.affine, new.affine, atol=1e-3)


def _spell(names: Names) -> str:
    return f"the contrast{'s' if len(names) > 1 else ''} {and_list(names)}"
