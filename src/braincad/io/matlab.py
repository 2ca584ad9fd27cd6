"""The MATLAB 7.3 files of the figshare brain tumour set (Cheng et al., 2015)."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from braincad.errors import ScanError
from braincad.io.formats import check_size, reading
from braincad.io.scan import Scan

_LABELS = {1: "meningioma", 2: "glioma", 3: "pituitary"}
_MOST_CODES = 1000


def read_matlab(path: Path, field: str = "image") -> Scan:
    with _struct(path) as struct:
        check_size(path, struct[field].shape)
        return Scan.from_picture(struct[field][()].T)  # MATLAB stores columns first


def matlab_facts(path: Path) -> tuple[str | None, str | None, bool]:
    """The file's label and patient id, and whether it holds a mask."""
    with _struct(path) as struct:
        if any(struct[name].size > _MOST_CODES for name in ("label", "PID") if name in struct):
            raise ValueError("its label or PID is a large array")
        label = _LABELS.get(int(struct["label"][()].item())) if "label" in struct else None
        codes = struct["PID"][()].ravel() if "PID" in struct else ()
        return label, "".join(map(chr, codes)).strip("\0 ") or None, "tumorMask" in struct


@contextmanager
def _struct(path: Path) -> Iterator[Any]:
    import h5py

    with reading(path):
        if path.stat().st_size and not h5py.is_hdf5(path):
            raise ScanError(f"{path} is not a MATLAB 7.3 file. Save it with the option -v7.3.")
        with h5py.File(path, "r") as file:
            if "cjdata/image" not in file:
                raise ScanError(f"{path} holds no cjdata.image. Save the scan as NIfTI or PNG.")
            yield file["cjdata"]
