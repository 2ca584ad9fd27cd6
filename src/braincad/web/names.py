"""Say whose a scan is, in the list and in its masks' names, and read those names back."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from braincad.cohort.cohort import Entry
from braincad.cohort.layouts import naming, sequences
from braincad.cohort.manifest import folder_names
from braincad.io.formats import split_name
from braincad.io.source import ScanSource

_SAMPLE_BYTES = 2**17
_MAX_STEM_BYTES = 200
_CODE = re.compile(r"scan-[0-9a-f]{6}(?=_)")
_SAVED_MASK = re.compile(r"(?P<stem>.+)_mask(?:_(?P<version>[2-9]|[1-9]\d+))?")


def fingerprint(source: ScanSource, *, whole: bool = False) -> str:
    """Hash a scan by its content, wherever it lies. Unless `whole`, large scans are sampled."""
    digest = hashlib.sha256(repr((source.n_bytes, source.channels)).encode())
    for path in source.files if whole else dict.fromkeys(source.files[:1] + source.files[-1:]):
        with suppress(OSError), path.open("rb") as file:
            if whole:
                digest.update(hashlib.file_digest(file, "sha256").digest())
                continue
            # The middle has voxels of the head, and the end of a compressed file its checksum.
            spare = max(0, path.stat().st_size - _SAMPLE_BYTES)
            for start in (spare // 2, spare):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def code_of(source: ScanSource) -> str:
    """Make a name for a scan of which nothing else tells whose it is."""
    return f"scan-{fingerprint(source)[:6]}"


def short_name(image: str) -> str:
    """Shorten the name of a scan with several contrasts to its first, without any options."""
    first, *others = image.split("|")
    if not (others and split_name(first.partition("?")[0])[1]):
        return re.sub(r"\?(?:series|orientation|contrasts|spacing)=[^?|]*", "", image)
    return f"{first.partition('?')[0]} +{len(others)}"


def is_anonymous(stem: str) -> bool:
    """Tell whether a name, such as flair or t1_image, could be any patient's."""
    words = naming.tokens(stem)
    return all(sequences.is_technical(word) or naming.is_generic(word) for word in words)


def telling_folders(entries: Sequence[Entry], stems: Sequence[str]) -> list[str]:
    """Find the folders that tell each scan from others, or "" if there are none or no need."""
    paths, groups = [], defaultdict(list)
    for index, (entry, stem) in enumerate(zip(entries, stems, strict=True)):
        paths.append(folder_names(short_name(entry.image))[:-1])
        groups[stem.casefold()].append(index)
    found, n_in_folder = [""] * len(entries), Counter(paths)
    for stem, group in groups.items():
        if len(group) > 1:
            rest = naming.without_common_folders([paths[index][::-1] for index in group])
            rest = naming.without_common_folders([path[::-1] for path in rest])
            for index, path in zip(group, rest, strict=True):
                found[index] = "/".join(path[-3:])
        elif is_anonymous(stem) or n_in_folder[paths[group[0]]] == 1:
            named = [name for name in paths[group[0]] if not is_anonymous(name)]
            found[group[0]] = "".join(named[-1:])
    return found


def mask_stem(owner: str | None, stem: str) -> str:
    """Put the `owner` before a scan's `stem`, unless it is there, in a form that suits a file."""
    if owner and not set(naming.tokens(owner)) <= set(naming.tokens(stem)):
        stem = f"{owner}_{stem}"
    # Characters such as | and ? have a meaning in a table's cell.
    stem = re.sub(r"[^\w-]+", "_", stem).strip("_-")
    return stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "scan"


def split_mask_name(path: Path) -> tuple[str, int] | None:
    """Return the stem and version of a file that is named as the viewer names its masks."""
    match = _SAVED_MASK.fullmatch(split_name(path.name)[0])
    return (match["stem"], int(match["version"] or 1)) if match else None


def newest_masks(paths: Iterable[Path]) -> dict[str, Path]:
    """Find the newest version of each mask among `paths`, by its stem."""
    named = sorted((name, path) for path in paths if (name := split_mask_name(path)))
    return {stem: path for (stem, _), path in named}


def is_of_another_scan(mask_name: str, source: ScanSource) -> bool:
    """Tell whether a mask's name has the code of some other scan."""
    code = _CODE.match(mask_name)
    return code is not None and code[0] != code_of(source)


def scan_of_mask(stem: str, scans: Mapping[Entry, str]) -> Entry | None:
    """Find the one of `scans`, given with their own stems, that a mask's `stem` is named after."""
    words, fits = naming.tokens(stem), defaultdict(list)
    for entry, own in scans.items():
        ending = naming.tokens(own)
        if words[-len(ending) :] == ending and not is_of_another_scan(stem, entry.source):
            known = naming.tokens(f"{entry.patient} {entry.image}")
            fits[len(ending), len(set(words) & set(known))].append(entry)
    best = fits[max(fits)] if fits else []
    return best[0] if len(best) == 1 else None
