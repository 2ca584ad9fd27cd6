"""Encoders, such as Fisher vectors, which summarise a stack of square feature maps in one vector.

Most first sample local descriptors from the maps, and then pool them. Each can also attribute a
score to the cells of the maps. Applying an encoder needs NumPy alone.
"""

import warnings
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from braincad.estimators.predictors import Predictor, in_blocks
from braincad.preprocessing.filters import block_means, stable_order

_BATCH_ROWS = 16  # The descriptors of this many rows stay in the processor's cache.
_MAX_DESCRIPTORS = 12_000  # A codebook is learned from a sample of this many.
_K_MEANS_STEPS = 8
_SCALE_PSEUDOCOUNT = 5  # Shrinks a codeword's scale towards the mean, so that none is 0.
_ATTRIBUTION_PSEUDOCOUNT = 2  # Keeps a stray descriptor from getting all its codeword's credit.


@dataclass(frozen=True, eq=False)
class Descriptors:
    """The local descriptors that were sampled from each row's maps."""

    values: np.ndarray  # (rows, dimensions, descriptors)
    cells: np.ndarray  # (rows, descriptors): where each lies in the flattened map.
    weights: np.ndarray | None = None  # (rows, descriptors), with a mean of 1.

    def weigh(self, values: np.ndarray) -> np.ndarray:
        """Multiply an array shaped (rows, any, descriptors) by the weights."""
        return values if self.weights is None else values * self.weights[:, np.newaxis]

    def scatter(self, values: np.ndarray, side: int) -> np.ndarray:
        """Put a number for each descriptor in its cell, in maps shaped (rows, side, side)."""
        maps = np.zeros((len(values), side**2))
        np.put_along_axis(maps, self.cells, values, axis=1)
        return maps.reshape(-1, side, side)


@dataclass(frozen=True, eq=False)
class PatchSampler:
    """Takes every patch of `window` by `window` blocks, of `block` by `block` cells each."""

    position_scale: float  # See `_append_positions`.
    window: int = 1
    block: int = 1
    row_step: int = 1  # With 2, it takes only every other row of patches, in half the time.

    def __call__(self, maps: np.ndarray) -> Descriptors:
        blocks = block_means(maps, self.block) if self.block > 1 else maps
        patches = np.lib.stride_tricks.sliding_window_view(blocks, [self.window] * 2, axis=(2, 3))
        count = patches.shape[2]
        taken = np.arange(count**2).reshape(count, count)[:: self.row_step].ravel()
        values = patches[:, :, :: self.row_step].transpose(0, 1, 4, 5, 2, 3)
        values = values.reshape(len(maps), -1, len(taken))
        values = _append_positions(values, taken, count, self.position_scale)
        centres = np.arange(count) * self.block + self.window * self.block // 2
        cells = (centres[:, np.newaxis] * maps.shape[-1] + centres).ravel()[taken]
        return Descriptors(values, np.broadcast_to(cells, (len(maps), len(cells))))


@dataclass(frozen=True, eq=False)
class SalientSampler:
    """Takes the `count` brightest, or darkest, cells that lie below the scalp in any contrast.

    A lesion fills a hundredth of a slice, so pooling all the cells would dilute it.
    """

    position_scale: float  # See `_append_positions`.
    count: int
    intensity_channels: np.ndarray  # The maps of eroded or dilated intensity, one per contrast.
    depth_channel: int  # The map of depth below the head's surface.
    scalp_depths: tuple[float, float]  # Between these, a cell's salience fades in from 0.
    temperature: float  # A cell that is this much less salient weighs 1 / e as much.
    darker_than: float | None = None  # If given, salience is the intensity's shortfall from this.

    def __call__(self, maps: np.ndarray) -> Descriptors:
        flat = maps.reshape(*maps.shape[:2], -1)
        outer, inner = self.scalp_depths
        inside = ((flat[:, self.depth_channel] - outer) / (inner - outer)).clip(0, 1)
        intensity = flat[:, self.intensity_channels]
        if self.darker_than is not None:
            intensity = self.darker_than - intensity
        # As integers, ties break alike in any precision, and sorting is quick.
        salience = (intensity.max(axis=1).clip(0) * inside + 0.01).astype(np.int16)
        cells = stable_order(-salience)[:, : self.count]
        rows = np.arange(len(maps))[:, np.newaxis]
        kept = salience[rows, cells].astype(maps.dtype)
        weights = np.exp((kept - kept[:, :1]) / self.temperature)
        values = np.ascontiguousarray(flat[rows, :, cells].swapaxes(1, 2))
        values = _append_positions(values, cells, maps.shape[-1], self.position_scale)
        return Descriptors(values, cells, weights / weights.mean(axis=1, keepdims=True))


Sampler = PatchSampler | SalientSampler


def _append_positions(values: np.ndarray, cells: np.ndarray, side: int, scale: float) -> np.ndarray:
    """Extend each descriptor by its height and its distance from the midline, unless `scale` is 0.

    Half the side of the slice counts as `scale`, in the units of the maps.
    """
    if not scale:
        return values
    axis = np.linspace(-scale, scale, side, dtype=values.dtype)
    positions = np.stack([axis[cells // side], np.abs(axis[cells % side])], axis=-2)
    return np.hstack([values, np.broadcast_to(positions, (len(values), *positions.shape[-2:]))])


@dataclass(frozen=True, eq=False)
class Encoder(Predictor):
    """A map from a row of features, which is a stack of square maps, to a vector.

    It computes in the precision of the rows, and in single precision if they are integers.
    """

    side: int
    channels: np.ndarray  # The maps that it reads.

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return in_blocks(lambda batch: self.encode(self.maps(batch)), rows, _BATCH_ROWS)

    def maps(self, rows: np.ndarray) -> np.ndarray:
        """Select the maps that it reads, shaped (rows, channels, side, side)."""
        maps = rows.reshape(len(rows), -1, self.side, self.side)
        count = len(self.channels)
        are_first = np.array_equal(self.channels, range(count))  # These need no copy.
        maps = maps[:, :count] if are_first else maps[:, self.channels]
        return maps.astype(np.result_type(rows.dtype, np.float32), copy=False)

    @abstractmethod
    def encode(self, maps: np.ndarray) -> np.ndarray:
        """Turn the selected maps into vectors, shaped (rows, outputs)."""

    @abstractmethod
    def attribute(self, maps: np.ndarray, slopes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Divide ``slopes . (vector - baseline)`` among the cells, shaped (rows, side, side)."""


@dataclass(frozen=True, eq=False)
class BlockMeans(Encoder):
    """The maps themselves, averaged over blocks of cells. It tells left from right."""

    block: int

    def encode(self, maps: np.ndarray) -> np.ndarray:
        return block_means(maps, self.block).reshape(len(maps), -1)

    def attribute(self, maps: np.ndarray, slopes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        count = self.side // self.block
        terms = (slopes * (self.encode(maps) - baseline)).reshape(len(maps), -1, count, count)
        return terms.sum(axis=1).repeat(self.block, 1).repeat(self.block, 2) / self.block**2


@dataclass(frozen=True, eq=False)
class MeanDescriptor(Encoder):
    """The weighted mean of the local descriptors."""

    sampler: Sampler

    def encode(self, maps: np.ndarray) -> np.ndarray:
        descriptors = self.sampler(maps)
        return descriptors.weigh(descriptors.values).mean(axis=2)

    def attribute(self, maps: np.ndarray, slopes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        descriptors = self.sampler(maps)
        terms = slopes[:, np.newaxis] @ (descriptors.values - baseline[:, np.newaxis])
        return descriptors.scatter(descriptors.weigh(terms)[:, 0] / terms.shape[2], self.side)


@dataclass(frozen=True, eq=False)
class MirrorSum(Encoder):
    """The sum of another encoder's vectors for the maps and for their left-right mirror image."""

    encoder: Encoder
    order: np.ndarray  # For each of `channels`, the one that takes its place in the mirror image.

    def encode(self, maps: np.ndarray) -> np.ndarray:
        return self.encoder.encode(maps) + self.encoder.encode(maps[:, self.order, :, ::-1])

    def attribute(self, maps: np.ndarray, slopes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        plain = self.encoder.attribute(maps, slopes, baseline / 2)
        mirrored = self.encoder.attribute(maps[:, self.order, :, ::-1], slopes, baseline / 2)
        return plain + mirrored[..., ::-1]


@dataclass(frozen=True, eq=False)
class FisherVectors(Encoder):
    """Fisher vectors with hard assignment: how the local descriptors depart from a codebook.

    For each codeword, the vector holds the excess in the count of its descriptors, the sum of their
    standard scores and, if `second_order`, the sum of their squared scores less 1. Signed square
    roots keep common structures from drowning rare ones, and the vector is scaled to unit length.
    """

    sampler: Sampler
    projection: np.ndarray  # (components, dimensions): the whitened principal axes.
    codebook: np.ndarray  # (codewords, components)
    scales: np.ndarray  # (codewords, components): the standard deviations around the codewords.
    priors: np.ndarray  # (codewords,): the share of the training descriptors that each had.
    second_order: bool

    def encode(self, maps: np.ndarray) -> np.ndarray:
        return self._pool(*self._assign(self.sampler(maps)))

    def attribute(self, maps: np.ndarray, slopes: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """Split each codeword's terms among its descriptors. Those of an unused one are dropped."""
        descriptors = self.sampler(maps)
        projected, members = self._assign(descriptors)
        terms = slopes * (self._pool(projected, members) - baseline)
        per_codeword = terms.reshape(len(maps), len(self.codebook), -1).sum(axis=2)
        per_member = per_codeword / (members.sum(axis=2) + _ATTRIBUTION_PSEUDOCOUNT)
        return descriptors.scatter((per_member[:, np.newaxis] @ members)[:, 0], self.side)

    def _assign(self, descriptors: Descriptors) -> tuple[np.ndarray, np.ndarray]:
        """Project the descriptors, and give the weight of each to its nearest codeword.

        The memberships are shaped (rows, codewords, descriptors).
        """
        projected = self.projection @ descriptors.values
        members = self.codebook @ projected
        members -= (self.codebook**2).sum(axis=1, keepdims=True) / 2
        np.equal(members, members.max(axis=1, keepdims=True), out=members)
        return projected, descriptors.weigh(members)

    def _pool(self, projected: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Sum the statistics of each codeword's descriptors, and normalise them."""
        counts = members @ np.ones((members.shape[2], 1), members.dtype)  # Quicker than a sum.
        priors = self.priors[:, np.newaxis]
        sums = members @ projected.swapaxes(1, 2)
        first = sums - counts * self.codebook
        terms = [counts - priors * projected.shape[2], first / self.scales]
        if self.second_order:
            second = members @ (projected**2).swapaxes(1, 2) - self.codebook * (sums + first)
            terms.append((second / self.scales**2 - counts) / 2**0.5)
        vectors = (np.concatenate(terms, axis=2) / np.sqrt(priors)).reshape(len(projected), -1)
        roots = np.copysign(np.sqrt(np.abs(vectors)), vectors)
        return roots / np.linalg.norm(roots, axis=1, keepdims=True).clip(1e-12)


def fit_fisher_vectors(
    maps: np.ndarray,
    channels: np.ndarray,
    sampler: Sampler,
    *,
    n_components: int = 32,
    whitening_exponent: float = 0.5,
    n_codewords: int = 64,
    second_order: bool = True,
    seed: int,
) -> FisherVectors:
    """Learn the projection and codebook from a few hundred `maps`, shaped (rows, maps, side, side).

    A `whitening_exponent` of 1 gives all components equal variance, which amplifies noise, and 0
    leaves their proportions alone.
    """
    rng = np.random.default_rng(seed)
    descriptors = in_blocks(
        lambda block: sampler(block[:, channels].astype(np.float32)).values, maps, _BATCH_ROWS
    )
    per_row = descriptors.shape[2]
    total = len(descriptors) * per_row
    chosen = rng.choice(total, min(_MAX_DESCRIPTORS, total), replace=False)
    sample = descriptors[chosen // per_row, :, chosen % per_row]

    projection = _whitened_axes(sample, n_components, whitening_exponent)
    sample = sample @ projection.T
    codebook, nearest = _k_means(sample, n_codewords, rng)
    members = (np.arange(len(codebook))[:, np.newaxis] == nearest).astype(np.float32)
    counts = members.sum(axis=1)
    squares = (sample - codebook[nearest]) ** 2
    shrunk = members @ squares + _SCALE_PSEUDOCOUNT * (squares.mean(axis=0) + 1e-6)
    scales = np.sqrt(shrunk / (counts[:, np.newaxis] + _SCALE_PSEUDOCOUNT))
    priors = counts / counts.sum()
    side = maps.shape[-1]
    return FisherVectors(
        side, channels, sampler, projection, codebook, scales, priors, second_order
    )


def _whitened_axes(sample: np.ndarray, n_components: int, exponent: float) -> np.ndarray:
    """Find the principal axes, partly whitened, along which `sample` has a total variance of 1."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T)))
    variances, axes = variances[::-1][:n_components], axes.T[::-1][:n_components]
    variances = variances.clip(max(1e-6 * variances[0], 1e-12))
    gains = variances**-exponent / np.sum(variances ** (1 - exponent))
    return (axes * np.sqrt(gains)[:, np.newaxis]).astype(np.float32)


def _k_means(
    sample: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Find up to `count` centres, none of them unused, and the centre of each point."""
    from scipy.cluster.vq import kmeans2

    centres = rng.permutation(np.unique(sample[: 4 * count].round(4), axis=0))[:count]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        # One step at a time, as SciPy would keep a centre that has lost all its points.
        for _ in range(_K_MEANS_STEPS):
            centres, nearest = kmeans2(sample, centres, 1, minit="matrix")
            used, nearest = np.unique(nearest, return_inverse=True)
            centres = centres[used]
    return centres, nearest
