"""Files dropped on the page, kept in a temporary folder until the viewer stops."""

import mmap
import os
import re
import secrets
from collections.abc import AsyncIterator
from itertools import takewhile
from pathlib import Path

from braincad.errors import InputError, ScanError
from braincad.io.formats import FORMATS, reading, split_name
from braincad.runtime.output import writing_to

# These limit all batches together, so that the temporary folder does not fill the disk.
_MAX_BYTES = 4 * 2**30
_MAX_FILES = 20_000

BATCH_NAME = "dropped files"  # This names a DICOM series that came without its folder.


class Uploads:
    """The uploaded files. Those dropped together form a batch, which has a folder of its own."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._batches: dict[str, Path] = {}
        self._files = self._bytes = 0

    def begin(self, files: int, size: int) -> str:
        """Start a batch and return its id, unless its announced size is already too large."""
        self._check_limits(files, size)
        batch = secrets.token_hex(8)
        self._batches[batch] = self._root / batch / BATCH_NAME
        self._batches[batch].mkdir(parents=True)
        return batch

    def folder(self, batch: str) -> Path:
        """Return the folder of a batch, or raise an InputError."""
        if batch not in self._batches:
            raise InputError("The viewer was restarted during the upload. Drop the files again.")
        return self._batches[batch]

    async def receive(self, batch: str, name: str, content: AsyncIterator[bytes]) -> None:
        """Write one file of a batch, and refuse a `name` that leads out of its folder."""
        path = Path(os.path.normpath(self.folder(batch) / name))
        if "\0" in name or self.folder(batch) not in path.parents:
            raise InputError(f"The name {name!r} leads out of the dropped folder. Rename the file.")
        self._count(files=1)
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                async for chunk in content:
                    self._count(size=len(chunk))
                    file.write(chunk)

    def discard(self, batch: str) -> None:
        """Remove the files of a batch, so that they no longer count towards the limits."""
        for path in _files_in(self._batches.pop(batch)) if batch in self._batches else ():
            self._remove(path)

    def checked_files(self, batch: str) -> tuple[list[Path], dict[Path, str]]:
        """List the files of a batch. Remove those that point to a file elsewhere, and say why."""
        files, refused = [], {}
        for path in _files_in(self.folder(batch)):
            try:
                _check_contained(path)
                files.append(path)
            except ScanError as error:
                refused[path] = str(error)
                self._remove(path)
        return files, refused

    def hide_folders(self, text: str) -> str:
        """Remove the temporary folders from `text`, so that files have the names the user knows."""
        batch = re.escape(f"{self._root}{os.sep}") + r"\w+" + re.escape(os.sep + BATCH_NAME)
        return re.sub(batch, "What was dropped", re.sub(batch + r"[/\\]", "", text))

    def _remove(self, path: Path) -> None:
        self._files, self._bytes = self._files - 1, self._bytes - path.stat().st_size
        path.unlink()

    def _count(self, *, files: int = 0, size: int = 0) -> None:
        self._check_limits(files, size)
        self._files, self._bytes = self._files + files, self._bytes + size

    def _check_limits(self, files: int, size: int) -> None:
        if self._files + files > _MAX_FILES or self._bytes + size > _MAX_BYTES:
            raise InputError(
                f"The viewer takes {_MAX_FILES:,} files and {_MAX_BYTES / 2**30:g} GiB in all. "
                "Drop fewer, or start it with --scans, which copies nothing."
            )


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _check_contained(path: Path) -> None:
    """Refuse a file that keeps its voxels anywhere but in itself or beside it."""
    check = _SELF_CONTAINED.get(FORMATS.get(split_name(path.name)[1], ""))
    with reading(path):
        if check and path.stat().st_size and not check(path):
            raise ScanError(
                f"{path} keeps its voxels in a file that is not beside it. Drop the two together, "
                "or save the scan as one file."
            )


def _is_beside(header: Path, field: bytes) -> bool:
    """Tell whether a header's field names one file in the same folder, and no list or pattern."""
    name = os.fsdecode(field).lstrip(" \t=:").rstrip()
    return not re.search(r"^LIST|^~|[%/\\:]", name) and header.with_name(name or "?").is_file()


def _metaimage_is_contained(path: Path) -> bool:
    """Tell whether a MetaImage file keeps its voxels in itself or beside it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        fields = re.findall(rb"ElementDataFile([^\n]*)", content)
    return all(field.strip(b" \t\r=") == b"LOCAL" or _is_beside(path, field) for field in fields)


def _nrrd_is_contained(path: Path) -> bool:
    """Tell whether an NRRD file keeps its voxels in itself or beside it."""
    with path.open("rb") as file:
        header = b"".join(takewhile(lambda line: line not in (b"\n", b"\r\n"), file))
    fields = re.findall(rb"(?i)(?:^|[\r\n])\s*data ?file(:[^\r\n]*)", header)
    return all(_is_beside(path, field) for field in fields)


def _matlab_is_contained(path: Path) -> bool:
    """Tell whether a MATLAB file is free of HDF5 links and of data stored in other files."""
    import h5py

    if not h5py.is_hdf5(path):
        return True  # The reader says what is wrong with it.
    with h5py.File(path, "r") as file:
        links: dict[str, object] = {}
        file.visititems_links(links.__setitem__)
        if not all(isinstance(link, h5py.HardLink) for link in links.values()):
            return False
        datasets = (file[name] for name in links if isinstance(file[name], h5py.Dataset))
        return not any(dataset.external or dataset.is_virtual for dataset in datasets)


_SELF_CONTAINED = {
    "MHA": _metaimage_is_contained,
    "NRRD": _nrrd_is_contained,
    "MATLAB": _matlab_is_contained,
}
