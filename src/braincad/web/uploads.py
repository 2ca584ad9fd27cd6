"""Files dropped on the page, kept in a temporary folder until the viewer stops."""

import mmap
import os
import re
import secrets
from collections.abc import AsyncIterator
from itertools import takewhile
from pathlib import Path

from braincad.errors import InputError
from braincad.runtime.output import writing_to
from braincad.io.formats import FORMATS, reading, split_name

MOST_BYTES = 4 * 2**30  # of all drops together
MOST_FILES = 20_000

_BATCH_NAME = "dropped files"  # what a DICOM series is called that came without its folder


class Uploads:
    """Each drop is a batch, with a folder of its own."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._batches: dict[str, Path] = {}
        self._files = self._bytes = 0

    def begin(self, files: int = 0, size: int = 0) -> str:
        """A new batch. What the page says of its size lets a large one be refused at once."""
        self._check_room(files, size)
        batch = secrets.token_hex(8)
        self._batches[batch] = self._root / batch / _BATCH_NAME
        self._batches[batch].mkdir(parents=True)
        return batch

    def folder(self, batch: str) -> Path:
        if batch not in self._batches:
            raise InputError("The viewer was restarted during the upload. Drop the files again.")
        return self._batches[batch]

    async def receive(self, batch: str, name: str, content: AsyncIterator[bytes]) -> None:
        path = _inside(self.folder(batch), name)
        self._take(files=1)
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                async for chunk in content:
                    self._take(size=len(chunk))
                    file.write(chunk)

    def discard(self, batch: str) -> None:
        """Remove the files of a batch that came to nothing, and give back their room."""
        for path in _files_in(self._batches.pop(batch)) if batch in self._batches else ():
            self._files, self._bytes = self._files - 1, self._bytes - path.stat().st_size
            path.unlink()

    def checked_files(self, batch: str) -> list[Path]:
        """The files of a batch, once it is sure that none leads a reader to a file elsewhere."""
        files = _files_in(self.folder(batch))
        for path in files:
            check = _SELF_CONTAINED.get(FORMATS.get(split_name(path.name)[1], ""))
            with reading(path):
                contained = not (check and path.stat().st_size) or check(path)
            if not contained:
                raise InputError(
                    f"{path} keeps its voxels in a file that is not beside it. Drop the two "
                    "together, or save the scan as one file."
                )
        return files

    def as_dropped(self, text: str) -> str:
        """`text` with the files named as the user knows them."""
        batch = re.escape(f"{self._root}{os.sep}") + r"\w+" + re.escape(os.sep + _BATCH_NAME)
        return re.sub(batch, "What was dropped", re.sub(batch + r"[/\\]", "", text))

    def _take(self, *, files: int = 0, size: int = 0) -> None:
        self._check_room(files, size)
        self._files, self._bytes = self._files + files, self._bytes + size

    def _check_room(self, files: int, size: int) -> None:
        if self._files + files > MOST_FILES or self._bytes + size > MOST_BYTES:
            raise InputError(
                f"The viewer takes {MOST_FILES:,} files and {MOST_BYTES / 2**30:g} GiB in all. "
                "Drop fewer, or start it with --scans, which copies nothing."
            )


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _inside(folder: Path, name: str) -> Path:
    path = Path(os.path.normpath(folder / name))
    if "\0" in name or folder not in path.parents:
        raise InputError(f"The name {name!r} leads out of the dropped folder. Rename the file.")
    return path


def _is_beside(header: Path, field: bytes) -> bool:
    """Whether the rest of a header's line names one file of its folder, and no list or pattern."""
    name = os.fsdecode(field).lstrip(" \t=:").rstrip()
    return not re.search(r"^LIST|^~|[%/\\:]", name) and header.with_name(name or "?").is_file()


def _metaimage_is_contained(path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        fields = re.findall(rb"ElementDataFile([^\n]*)", content)
    return all(field.strip(b" \t\r=") == b"LOCAL" or _is_beside(path, field) for field in fields)


def _nrrd_is_contained(path: Path) -> bool:
    with path.open("rb") as file:
        header = b"".join(takewhile(lambda line: line not in (b"\n", b"\r\n"), file))
    fields = re.findall(rb"(?i)(?:^|[\r\n])\s*data ?file(:[^\r\n]*)", header)
    return all(_is_beside(path, field) for field in fields)


def _matlab_is_contained(path: Path) -> bool:
    import h5py

    if not h5py.is_hdf5(path):
        return True  # the reader says what is wrong with it
    with h5py.File(path, "r") as file:

        def leads_out(name: str, link: object) -> bool | None:
            if not isinstance(link, h5py.HardLink):
                return True
            item = file[name]
            return (
                bool(isinstance(item, h5py.Dataset) and (item.external or item.is_virtual)) or None
            )

        return not file.visititems_links(leads_out)


_SELF_CONTAINED = {
    "MHA": _metaimage_is_contained,
    "NRRD": _nrrd_is_contained,
    "MATLAB": _matlab_is_contained,
}
