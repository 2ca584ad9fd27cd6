"""Multifactor dimensionality reduction."""

from collections.abc import Iterator, Sequence

import numpy as np

from braincad.methods.stage import Fitted, Learner, Sample, Settings
from braincad.methods.stages.reducing import by_significance, count, largest, weighted_indicators
from braincad.predictors.cells import Cells, bin_numbers

BINS = 3  # like the genotypes that MDR was made for
POOL = 256  # the features, by significance, among which every pair is tried


def _fit(sample: Sample, grid: Sequence[Settings]) -> Iterator[Fitted]:
    columns = by_significance(sample)[:POOL]
    values = sample.rows[:, columns]
    edges = np.quantile(values, np.arange(1, BINS) / BINS, axis=0).T
    edges += 1e-4  # an edge can be a common value, which rounding must not carry across it
    tables = _tables(bin_numbers(values, edges), weighted_indicators(sample))
    pairs = _best_pairs(tables.max(axis=-1).sum(axis=(2, 3)), largest(grid, "components"))
    cells = tables[pairs[:, 0], pairs[:, 1]]
    verdicts = np.eye(sample.classes, dtype=np.float32)[cells.argmax(axis=-1)]
    verdicts[~cells.any(axis=-1)] = 1 / sample.classes  # an empty cell favours no class
    if sample.classes == 2:
        verdicts = verdicts[..., 1:]
    for settings in grid:
        some = pairs[: settings["components"]]
        yield Fitted(Cells(columns[some], edges[some], verdicts[: len(some)]))


def _tables(bins: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Class weights in each cell of each pair, shaped (features, features, BINS, BINS, classes)."""
    features, tables = bins.shape[1], []
    for weights in indicators.T.astype(np.float32):
        hot = np.eye(BINS, dtype=np.float32)[bins[weights > 0]].reshape(-1, features * BINS)
        tables.append((hot.T * weights[weights > 0]) @ hot)
    return np.reshape(tables, (-1, features, BINS, features, BINS)).transpose(1, 3, 2, 4, 0)


def _best_pairs(accuracy: np.ndarray, most: int) -> np.ndarray:
    """The most accurate pairs that share no feature. A lone feature pairs with itself."""
    pairs: list[tuple[int, int]] = []
    accuracy = accuracy.copy()
    np.fill_diagonal(accuracy, 0)
    while len(pairs) < most and accuracy.max() >= 0:
        pair = divmod(int(accuracy.argmax()), len(accuracy))
        accuracy[pair, :] = accuracy[:, pair] = -1
        pairs.append(pair)
    return np.array(pairs)


MDR = Learner(
    name="mdr",
    summary="multifactor dimensionality reduction: the likeliest class in pairs of binned features",
    paper="stepwise-lda",
    parameters={"components": count("number of pairs", 5, 20, 50)},
    fit=_fit,
)
