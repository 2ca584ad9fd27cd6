"""The feature extractor: a function from a preprocessed scan to rows of numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Settings, Stage


class Parts(NamedTuple):
    """How the row of a whole brain divides into parts, each of which describes one structure."""

    of_column: np.ndarray  # The part to which each feature belongs, numbered from 0.
    names: Sequence[str]  # The structure of each part, as in a sentence.
    paint: Callable[[np.ndarray], np.ndarray]  # Spreads a number for each part over a volume.
    to_mni: np.ndarray  # From that volume's indices to MNI millimetres.


@dataclass(frozen=True, kw_only=True)
class Extractor(Stage):
    """A stage that turns a scan into features. It learns nothing, so all folds share its rows."""

    # `function(scan, **settings)` gives a row for each slice that it describes.
    function: Callable[..., np.ndarray]
    # Raise it whenever `function` comes to give other numbers. It keys the cache, and a model file
    # that names another is refused. It is None for a user's function, whose rows are never cached.
    version: int | None = 1
    # If a row is a stack of square images, this gives their side.
    image_side: Callable[[Settings], int] | None = None
    costly: bool = False  # Whether `function` is too slow to run many times for one evidence map.
    # If the rows describe a lesion that is segmented from the scan's box, this maps that region on
    # the standard slices.
    region: Callable[[PreprocessedScan], np.ndarray] | None = None
    # If one row describes a whole brain, this gives its parts.
    parts: Callable[[], Parts] | None = None
    columns: tuple[str, ...] = ()  # The name of each feature, if they have names.

    @property
    def settings(self) -> Settings:
        """The value of each parameter. Extractors are not tuned, so each has only one."""
        return self.grid[0]

    @property
    def uses_boxes(self) -> bool:
        """Whether it is told where the lesion lies."""
        return self.region is not None

    def resolved(self) -> Self:
        """Fill in the settings that depend on the installation, such as a network's weights."""
        return self

    def __call__(self, scan: PreprocessedScan) -> np.ndarray:
        """Extract the rows of one scan. Small integers are kept as they are, to save memory."""
        rows = np.asarray(self.function(scan, **self.settings))
        return rows.astype(np.float32) if rows.itemsize > 4 else rows


def rows_from_images(
    slices: np.ndarray, describe: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Describe each contrast of each slice by a vector, and join the vectors of each slice."""
    rows = [np.concatenate([describe(image) for image in contrasts]) for contrasts in slices]
    return np.array(rows, dtype=np.float32)
