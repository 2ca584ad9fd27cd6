"""The pictures that a decoder learns from, kept in a temporary file rather than in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from braincad.deep.backbone import PATCH
from braincad.deep.network import DETAIL
from braincad.deep.windows import Window
from braincad.runtime.output import writing_to


class Tiles:
    def __init__(self, file: IO[bytes], patches: int, contrasts: int) -> None:
        self._file = file
        self._size, self._detail = PATCH * patches, DETAIL * patches
        self._record = np.dtype(
            [
                ("picture", np.uint8, (contrasts, self._size, self._size)),
                ("mask", np.uint8, (1, self._detail, self._detail)),
                ("label", np.int64),
            ]
        )
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(
        self, window: Window, planes: np.ndarray, mask: np.ndarray, label: int, *, mirror: bool
    ) -> None:
        parts = window.cut(planes, self._size), window.cut(mask[np.newaxis], self._detail)
        picture, target = (part[..., ::-1] if mirror else part for part in parts)
        with writing_to(Path(tempfile.gettempdir())):
            self._file.seek(self._count * self._record.itemsize)
            self._file.write(np.array((picture, target, label), self._record).tobytes())
        self._count += 1

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Records with the fields `picture`, `mask` (255 inside the lesion) and `label`."""
        content = bytearray()
        for index in indices.tolist():
            self._file.seek(index * self._record.itemsize)
            content += self._file.read(self._record.itemsize)
        return np.frombuffer(content, self._record)


@contextmanager
def new_tiles(patches: int, contrasts: int) -> Iterator[Tiles]:
    with tempfile.TemporaryFile() as file:
        yield Tiles(file, patches, contrasts)
