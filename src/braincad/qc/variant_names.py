"""Link the variants of one image by the file names that exports and augmentation give them."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from braincad.cohort.layouts.naming import SPLITS

_EXTENSION = r"(?:jpe?g|png|bmp|tiff?|webp|dcm|nii(?:[._]gz)?)"
_CHANGE = (
    r"(?:aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ate|ated|ation)?"
    r"|zoom(?:ed)?|crop(?:ped)?|blur(?:red)?|bright(?:ness)?|nois[ey]|copy|orig(?:inal)?)"
)
_MARK = re.compile(
    rf"(?:_{_EXTENSION})*\.rf\.\w+$"  # Roboflow
    rf"|[-_ ]+{_CHANGE}(?:[-_ ]{{0,2}}\d+| \(\d+\))?$"
    rf"|^(?:copy of|{_CHANGE}\d*)[-_ ]+"
)
_KERAS_NAME = re.compile(r"^(aug_.+)_0_\d+$")  # A prefix, the place in a batch, a random number.
_COPY_NUMBER = re.compile(r" ?\(\d+\)$")
_MAX_VARIANTS, _MAX_SHARE = 50, 1 / 8  # More scans than this share a title, not a source image.


def pairs_by_name(images: Sequence[str]) -> np.ndarray:
    """Pair the `images` whose names differ only by the marks of a variant, shaped (2, pairs).

    Their folders must agree too, apart from those named for a split or for augmentation.
    """
    names = [_folders_and_stem(image) for image in images]
    present = set(names)
    families = defaultdict(list)
    for index, (folders, stem) in enumerate(names):
        # Windows numbers unrelated files in this way too, but then leaves none without a number.
        if (folders, original := _COPY_NUMBER.sub("", stem)) in present:
            stem = original
        stem = _KERAS_NAME.sub(r"\1", stem)
        while (shorter := _MARK.sub("", stem, count=1)) not in (stem, ""):
            stem = shorter
        families[folders, stem].append(index)
    limit = np.clip(_MAX_SHARE * len(images), 2, _MAX_VARIANTS)
    pairs = [
        (members[0], other)
        for family, members in families.items()
        if len(members) <= limit and any(names[member] != family for member in members)
        for other in members[1:]
    ]
    return np.array(pairs, dtype=int).reshape(-1, 2).T


def _folders_and_stem(image: str) -> tuple[tuple[str, ...], str]:
    *folders, name = re.split(r"[/\\]", image.casefold())
    telling = (each for each in folders if each not in SPLITS and not re.fullmatch(_CHANGE, each))
    return tuple(telling), re.sub(rf"\.{_EXTENSION}$", "", name)
