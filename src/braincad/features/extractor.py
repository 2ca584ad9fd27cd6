"""The feature extractor: a function from a preprocessed scan to rows of numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.stages import Settings, Stage


@dataclass(frozen=True, kw_only=True)
class Extractor(Stage):
    """A stage that turns a scan into features. It learns nothing, so all folds share its rows.

    Attributes
    ----------
    function
        ``function(scan, **settings)`` gives an array shaped (rows, features), with a row for each
        slice that it describes. Integers of one or two bytes are kept as they are, to save memory.
    version
        Raise it whenever `function` comes to give other numbers. It keys the cache, and a model
        file that names another version is refused. It is None for a user's own function, whose
        rows are never cached.
    image_side
        If a row is a stack of square images, a function from the settings to their side.
    costly
        Whether `function` is too slow to be run many times for one evidence map.
    region
        If the rows describe a lesion that is segmented from the scan's box, a function that maps
        that region on the standard slices.
    """

    function: Callable[..., np.ndarray]
    version: int | None = 1
    image_side: Callable[[Settings], int] | None = None
    costly: bool = False
    region: Callable[[PreprocessedScan], np.ndarray] | None = None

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
        """Extract the rows of one scan."""
        rows = np.asarray(self.function(scan, **self.settings))
        return rows.astype(np.float32) if rows.itemsize > 4 else rows
