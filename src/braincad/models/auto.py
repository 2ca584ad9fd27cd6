"""The method ``auto``: a stacked ensemble of three ridge regressions on local feature maps.

Each base learner encodes a slice's maps in its own way. Ridge regression gives exact
leave-one-patient-out scores, on which the stacking weights and the calibration are fitted, so
there are no inner folds. The model's confidence falls with a scan's distance from the training
scans. See docs/auto.md.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from braincad.estimators import encoders
from braincad.estimators.encoders import Encoder, PatchSampler, SalientSampler
from braincad.estimators.predictors import Kernel, Predictor, squared_distances, squared_norms
from braincad.features.extractor import Extractor
from braincad.features.local import GRADIENTS, LOCAL, MAPS, MIRRORED, SHAPES, SIDE, channels
from braincad.features.table import POOLED_SLICES, FeatureTable
from braincad.models.auto_augmentation import augment
from braincad.models.auto_discount import Discount
from braincad.models.method import Fit, FittedPipeline, Method, Output, TrainingSet
from braincad.models.tasks import ClassificationTask, LabelTask
from braincad.preprocessing.filters import blur
from braincad.preprocessing.preprocessor import PreprocessedScan
from braincad.runtime.workers import map_threads
from braincad.stats.diagnostics import Details, Diagnostics
from braincad.stats.splits import groups_per_stratum

# Codes are scaled to this mean squared distance, and rounded. They are then integers that are small
# enough for single precision to sum their products exactly, so no score depends on the batch or on
# the BLAS.
CODE_DISTANCE = 2**20
_MAX_CODE = 2047
_GAUSSIAN = Kernel("rbf", 1 / CODE_DISTANCE)

# Standardising all the way costs accuracy within a cohort, and travels no better.
_FEATURES = LOCAL.with_candidates({"standardise": (0.5,)})

_MAX_LANDMARKS = 3200  # Kernel ridge is exact up to this many rows. It bounds the model file too.
_SAMPLE_ROWS = 256  # Codebooks and scales are learned from this many rows.
_BATCH_SCANS = 64  # The features of this many scans are in memory at once.
_BLOCK_ROWS = 2048  # This many rows are compared with the landmarks at once.
_STACKING_PENALTY = 4.0  # The ridge penalty on the stacking weights, in units of patients.
_INTEGRATION_STEPS = 6  # Integrated gradients samples its path at this many points.
_MAP_SIGMA = 1.2  # An evidence map is smoothed over this many cells.


@dataclass(frozen=True, eq=False)
class Quantiser(Predictor):
    """An encoder's vectors, centred, scaled and rounded to integer codes."""

    encoder: Encoder
    centre: np.ndarray  # (outputs,)
    gain: np.ndarray  # (outputs,)
    # If given, every code is scaled to this length. One extreme property of a scan, such as a very
    # bright lesion, then cannot outweigh all the others in a distance.
    length: float | None = None

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        centred = self.encoder(rows) - self.centre
        scaled = centred * self._gains(centred)
        return scaled.round().clip(-_MAX_CODE, _MAX_CODE).astype(np.int16)

    def attribute(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Divide ``slopes . code`` among the cells, in maps shaped (rows, side, side)."""
        gains = self._gains(self.encoder(rows) - self.centre)
        return self.encoder.attribute(self.encoder.maps(rows), slopes * gains, self.centre)

    def _gains(self, centred: np.ndarray) -> np.ndarray:
        if self.length is None:
            return self.gain
        lengths = np.linalg.norm(centred * self.gain, axis=1, keepdims=True)
        # A row at the very centre has no direction, and its rounding errors must stay small.
        return self.gain * (self.length / lengths.clip(self.length / 10))


def encode(quantisers: Sequence[Quantiser], rows: np.ndarray) -> np.ndarray:
    """Join the codes of several quantisers side by side."""
    return np.hstack([quantiser(rows) for quantiser in quantisers])


@dataclass(frozen=True, eq=False)
class BaseLearner(Predictor):
    """A ridge regression on codes: linear or, if it has a `basis`, with a Gaussian kernel."""

    quantisers: tuple[Quantiser, ...]
    basis: np.ndarray | None  # (landmarks, code length): the codes of training rows.
    weights: np.ndarray  # (landmarks or code length, outputs)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        inputs = encode(self.quantisers, rows).astype(np.float32)
        if self.basis is not None:
            distances = squared_distances(inputs, self._float_basis, self._basis_norms)
            inputs = _GAUSSIAN.from_pairwise(distances)
        return inputs @ self.weights.astype(float)

    def attribute(self, rows: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Divide ``scores @ direction`` among the cells, in maps shaped (rows, side, side)."""
        slopes = self._mean_gradients(rows, (self.weights @ direction).astype(np.float32))
        ends = np.cumsum([len(each.centre) for each in self.quantisers])
        parts = zip(self.quantisers, np.hsplit(slopes, ends[:-1]), strict=True)
        return np.sum([each.attribute(rows, part) for each, part in parts], axis=0)

    def _mean_gradients(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Average the score's gradient on the path from the mean code to each row's code.

        This is the method of integrated gradients. The gradient at the row alone would be flat, or
        even reversed, for the most obvious lesions.
        """
        if self.basis is None:
            return np.tile(weights, (len(rows), 1))
        codes, basis = encode(self.quantisers, rows).astype(np.float32), self._float_basis
        steps = np.arange(_INTEGRATION_STEPS, dtype=np.float32).reshape(-1, 1, 1)
        along = (steps + 0.5) / _INTEGRATION_STEPS
        norms = (codes**2).sum(axis=1, keepdims=True)
        distances = along**2 * norms - 2 * along * (codes @ basis.T) + self._basis_norms
        kernel = _GAUSSIAN.from_pairwise(distances)
        terms = 2 * _GAUSSIAN.gamma * kernel * weights / _INTEGRATION_STEPS
        return terms.sum(axis=0) @ basis - (terms * along).sum(axis=(0, 2))[:, np.newaxis] * codes

    @cached_property
    def _float_basis(self) -> np.ndarray:
        return np.asarray(self.basis, np.float32)

    @cached_property
    def _basis_norms(self) -> np.ndarray:
        return squared_norms(self._float_basis)


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """The sum of base learners, whose weights already include their stacking weights."""

    learners: tuple[BaseLearner, ...]

    @classmethod
    def weighted(cls, learners: Iterable[BaseLearner], weights: Iterable[float]) -> "Ensemble":
        """Fold the stacking weights into the learners, and drop those without any."""
        return cls(
            tuple(
                replace(learner, weights=(weight * learner.weights).astype(np.float32))
                for learner, weight in zip(learners, weights, strict=True)
                if weight
            )
        )

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return np.sum([learner(rows) for learner in self.learners], axis=0)


@dataclass(frozen=True, eq=False)
class FittedAuto(FittedPipeline):
    """A fitted ensemble. It explains itself by integrated gradients rather than by occlusion."""

    scorer: Ensemble
    discount: Discount | None = None

    def predict(self, features: FeatureTable) -> Output:
        return Output(self.discounted(super().predict(features).values, features))

    def discounted(self, outputs: np.ndarray, features: FeatureTable) -> np.ndarray:
        """Lower the confidence of calibrated `outputs` for scans far from the training scans."""
        return self.discount(outputs, features) if self.discount else outputs

    def explain(self, scan: PreprocessedScan, output: int) -> np.ndarray:
        """Map the evidence for `output` against the likeliest other output.

        Against all the others, a map of atrophy would mostly show that there is no tumour. In a
        volume only the slices that make its score are mapped, as the rest would just show anatomy.
        A predicted number has no rival, and all the slices make it.
        """
        rows = self.rows(scan)
        scores = self.pooled_scores(FeatureTable.of(rows, np.zeros(len(rows), int)))
        [outputs] = self.calibration(scores)
        return self.attribute(rows, against_rival(outputs[: scores.shape[1]], output))

    def attribute(
        self, rows: np.ndarray, direction: np.ndarray, *, per_scan: bool = False
    ) -> np.ndarray:
        """Divide ``scores @ direction`` among the cells of the slices that make a scan's score.

        Each slice's map sums to its own score, or if `per_scan` to its share of the scan's.
        """
        pooled = np.arange(len(rows))
        if len(direction) > 1 and len(rows) > POOLED_SLICES:
            scores = self.scores(rows)[:, direction.argmax()]
            pooled = np.argsort(-scores, kind="stable")[:POOLED_SLICES]
        parts = [learner.attribute(rows[pooled], direction) for learner in self.scorer.learners]
        maps = np.zeros((len(rows), *parts[0].shape[1:]), np.float32)
        maps[pooled] = np.sum(parts, axis=0) / (len(pooled) if per_scan else 1)
        return blur(maps, _MAP_SIGMA)

    def probe(
        self, scan: PreprocessedScan, saved: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        self.explain(scan, 0)  # This fails on damage to parts that scoring does not read.
        return super().probe(scan, saved)


def against_rival(outputs: np.ndarray, output: int) -> np.ndarray:
    """Weigh the score of `output` by 1, and that of the likeliest other, if there is one, by -1."""
    direction = np.eye(len(outputs))[output]
    if len(direction) > 1:
        direction[np.where(direction, -np.inf, outputs).argmax()] = -1
    return direction


def _channels(maps: np.ndarray, *names: str) -> np.ndarray:
    """Find the maps called `names` in a stack, as indices shaped (names, contrasts)."""
    return channels(names, maps.shape[1] // len(MAPS))


def fit_quantiser(
    encoder: Encoder,
    maps: np.ndarray,
    *,
    share: float,
    whitening_exponent: float = 0,
    same_length: bool = False,
) -> Quantiser:
    """Scale an encoder so that it makes up `share` of the squared distance between codes.

    A `whitening_exponent` of 1 would give all its outputs the same variance. With
    `same_length`, every code is as long as a usual one.
    """
    vectors = encoder(maps.reshape(len(maps), -1))
    variances = vectors.var(axis=0, dtype=float)
    variances += 1e-6 * np.mean(vectors**2) + 1e-12  # The rows may all be alike.
    gain = (variances + 0.01 * variances.mean()) ** (-whitening_exponent / 2)
    length = (share * CODE_DISTANCE / 2) ** 0.5
    gain *= length / np.sqrt(variances @ gain**2)
    return Quantiser(
        encoder, vectors.mean(axis=0), gain.astype(np.float32), length if same_length else None
    )


def _appearance_quantisers(maps: np.ndarray, seed: int) -> tuple[Quantiser, ...]:
    """Encode texture, edges, and the cells that are solidly bright, thinly bright or dark.

    None of these tells left from right, so a lesion on one side teaches both.
    """
    fisher = partial(encoders.fit_fisher_vectors, maps, second_order=False, seed=seed)
    shapes, gradients = _channels(maps, *SHAPES), _channels(maps, *GRADIENTS).ravel()
    texture = fisher(shapes.ravel(), PatchSampler(0, row_step=2), n_components=18)
    edges = fisher(gradients, PatchSampler(48.0, window=3, block=2), n_codewords=32)
    mirrored = np.arange(len(gradients)).reshape(len(GRADIENTS), -1)[MIRRORED].ravel()

    # The samplers see only the shape maps. These run from 0 to 255, with tissue at about 85, and a
    # depth of 33 is a tenth of the head's length.
    index = dict(zip(SHAPES, np.arange(shapes.size).reshape(shapes.shape), strict=True))

    def salient(
        name: str,
        scalp: tuple[float, float],
        count: int = 48,
        temperature: float = 20.0,
        darker_than: float | None = None,
    ) -> SalientSampler:
        return SalientSampler(
            position_scale=128.0,
            intensity_channels=index[name],
            depth_channel=int(index["depth"][0]),
            scalp_depths=scalp,
            count=count,
            temperature=temperature,
            darker_than=darker_than,
        )

    # Erosion removes the scalp's fat, but an enhancing rim too. So the rim is sought deeper.
    solid, rim = salient("erosion 1", (15.0, 36.0)), salient("brightness", (36.0, 64.0))
    wide = salient("erosion 1", (15.0, 36.0), count=96, temperature=35.0)
    shallow = salient("opening 2", (8.0, 24.0))
    dark = salient("dilation 1", (36.0, 64.0), count=24, temperature=10.0, darker_than=100.0)
    salient_fisher = partial(fisher, shapes.ravel(), whitening_exponent=0)
    shares = {
        texture: 0.4,
        encoders.MirrorSum(SIDE, gradients, edges, mirrored): 0.25,
        salient_fisher(solid, n_codewords=8): 0.15,
        salient_fisher(solid, n_codewords=32): 0.25,
        salient_fisher(wide, n_codewords=32): 0.25,
        salient_fisher(shallow, n_codewords=16): 0.15,
        salient_fisher(rim, n_codewords=16): 0.2,
        salient_fisher(dark, n_codewords=16): 0.1,
    }
    return tuple(
        fit_quantiser(encoder, maps, share=share, same_length=True)
        for encoder, share in shares.items()
    )


def _grey_matter_quantisers(maps: np.ndarray, seed: int) -> tuple[Quantiser, ...]:
    """Encode grey matter cell by cell, which shows atrophy in registered scans."""
    [grey] = _channels(maps, "grey")
    return (fit_quantiser(encoders.BlockMeans(SIDE, grey, 1), maps, share=1, same_length=True),)


def _layout_quantisers(maps: np.ndarray, seed: int) -> tuple[Quantiser, ...]:
    """Encode coarsely where the bright masses and the ventricles lie."""
    return tuple(
        fit_quantiser(encoders.BlockMeans(SIDE, each, 2), maps, share=0.5)
        for each in _channels(maps, "erosion 1", "ventricles")
    )


@dataclass(frozen=True, kw_only=True)
class LearnerSpec:
    """How one base learner is fitted."""

    name: str
    summary: str
    fit_quantisers: Callable[[np.ndarray, int], tuple[Quantiser, ...]]  # From maps and a seed.
    gaussian: bool  # Whether its kernel is Gaussian rather than linear.
    ridge_penalty: float  # It is multiplied by the rows per patient, which are nearly redundant.
    augmented: bool = False  # Whether it learns classes from rows that went through `augment`.

    def describe(self) -> str:
        """Give its phrase in the methods paragraph."""
        return f"a base learner for {self.name} ({self.summary})"


_LEARNERS = (
    LearnerSpec(
        name="appearance",
        summary="Gaussian kernel ridge regression on Fisher vectors of morphology, of gradients, "
        "and of the brightest and darkest places; for classes, the brightest mass was enlarged "
        "and brightened in a quarter of the training slices",
        fit_quantisers=_appearance_quantisers,
        gaussian=True,
        ridge_penalty=0.002,
        augmented=True,
    ),
    LearnerSpec(
        name="grey matter",
        summary="ridge regression on a soft map of grey matter",
        fit_quantisers=_grey_matter_quantisers,
        gaussian=False,
        ridge_penalty=1.0,
    ),
    LearnerSpec(
        name="layout",
        summary="ridge regression on maps of solid brightness and of wide fluid",
        fit_quantisers=_layout_quantisers,
        gaussian=False,
        ridge_penalty=0.3,
    ),
)


@dataclass(frozen=True)
class Auto(Method):
    """The default method. It has no settings, and needs no masks, boxes or extras."""

    name: str = "auto"
    extractor: Extractor = _FEATURES

    def describe(self) -> list[str]:
        return self._describe_with(())

    def _describe_with(self, further_learners: Sequence[LearnerSpec]) -> list[str]:
        return [
            self.extractor.describe(),
            *(spec.describe() for spec in (*_LEARNERS, *further_learners)),
            "stacking by non-negative least squares, and calibration, on the base learners' "
            "leave-one-patient-out scores",
            "probabilities, if any, drawn towards the priors for scans far from the training scans",
        ]

    def _fit(self, training: TrainingSet) -> Fit:
        return self.fit_with_scores(training)[0]

    def fit_with_scores(self, training: TrainingSet) -> tuple[Fit, np.ndarray]:
        """Fit the ensemble, and give each scan's held-out scores before calibration too."""
        maps = _sample_maps(training.features, training.seed)
        quantisers = [spec.fit_quantisers(maps, training.seed) for spec in _LEARNERS]
        codes = _encode_table(quantisers, training)
        learners, held_out = zip(
            *map(partial(fit_learner, training), _LEARNERS, quantisers, codes), strict=True
        )
        weights, stacked, losses = stack(np.stack(held_out), training)
        calibration, outputs = training.calibrate(stacked)
        names = [spec.name for spec in _LEARNERS]
        shares = dict(zip(names, weights.tolist(), strict=True))
        ensemble = Ensemble.weighted(learners, weights)
        fitted = FittedAuto(self.extractor, ensemble, calibration, discount=Discount.fit(training))
        found = diagnostics(shares, dict(zip(names, losses, strict=False)))
        return Fit(fitted, found, outputs), stacked


def diagnostics(shares: dict[str, float], losses: dict[str, float]) -> Diagnostics:
    """Report each base learner's stacking weight and held-out loss."""
    # To the nearest tenth, so that the report can count the folds that agree.
    chosen = {f"weight of {name}": f"{round(share, 1):.0%}" for name, share in shares.items()}
    return Diagnostics(chosen, details=Details(weights=shares, ranking_errors=losses))


def _sample_maps(features: FeatureTable, seed: int) -> np.ndarray:
    """Draw rows evenly from random scans, as stacks shaped (rows, maps, side, side)."""
    rng = np.random.default_rng(seed)
    scans = rng.permutation(len(features))[:_SAMPLE_ROWS]
    per_scan = -(-_SAMPLE_ROWS // len(scans))
    tables = (features.take(scan) for scan in scans[:, np.newaxis])
    rows = np.concatenate([rng.permutation(table.values())[:per_scan] for table in tables])
    return rows.reshape(len(rows), -1, SIDE, SIDE)


def _encode_table(
    quantisers: Sequence[Sequence[Quantiser]], training: TrainingSet
) -> list[np.ndarray]:
    """Compute each base learner's codes for all the training rows, in one pass over them."""

    def encode_batch(numbered: tuple[int, FeatureTable]) -> list[np.ndarray]:
        number, batch = numbered
        changed = rows = batch.values()
        if isinstance(training.task, ClassificationTask):  # A number may be the lesion's size.
            changed = augment(rows, np.random.default_rng([training.seed, number]))
        pairs = zip(_LEARNERS, quantisers, strict=True)
        return [encode(own, changed if spec.augmented else rows) for spec, own in pairs]

    widths = [sum(len(each.centre) for each in own) for own in quantisers]
    codes = [np.empty((training.features.shape[0], width), np.int16) for width in widths]
    start, batches = 0, list(enumerate(training.features.batches(_BATCH_SCANS)))
    for parts in map_threads(encode_batch, batches, threads=training.threads):
        for table, part in zip(codes, parts, strict=True):
            table[start : start + len(part)] = part
        start += len(parts[0])
    return codes


def fit_learner(
    training: TrainingSet, spec: LearnerSpec, quantisers: tuple[Quantiser, ...], codes: np.ndarray
) -> tuple[BaseLearner, np.ndarray]:
    """Fit a base learner, and give each row the scores of a fit without its patient."""
    from braincad.estimators import ridge  # Predicting does not need scipy.linalg.

    task, scans = training.label_task, training.features.scans
    targets, groups = training.targets[scans], training.groups[scans]
    rows_per_patient = len(groups) / len(np.unique(groups))
    kernel_diagonal = 1 if spec.gaussian else CODE_DISTANCE / 2
    coded, weights = task.least_squares_targets(targets), task.sample_weights(targets)
    problem = ridge.Problem(
        coded - np.average(coded, axis=0, weights=weights),  # The fit has no intercept.
        weights,
        groups,
        spec.ridge_penalty * rows_per_patient * kernel_diagonal,
    )
    if not spec.gaussian:
        basis, solution = None, ridge.linear_ridge(codes.astype(np.float32), problem)
    elif len(codes) <= _MAX_LANDMARKS:
        rows = codes.astype(np.float32)
        basis, solution = codes, ridge.kernel_ridge(_GAUSSIAN(rows, rows), problem)
    else:
        rng = np.random.default_rng(training.seed)
        landmarks = rng.choice(len(codes), _MAX_LANDMARKS, replace=False)
        columns = _kernel_columns(codes, landmarks, training.threads)
        basis, solution = codes[landmarks], ridge.nystrom_ridge(columns, landmarks, problem)
    return BaseLearner(quantisers, basis, solution.coefficients), solution.held_out


def _kernel_columns(codes: np.ndarray, landmarks: np.ndarray, threads: int) -> np.ndarray:
    """Compute the Gaussian kernel between all codes and the landmarks, a block at a time."""
    basis = codes[landmarks].astype(np.float32)
    columns = np.empty((len(codes), len(landmarks)), np.float32)

    def fill(start: int) -> None:
        block = slice(start, start + _BLOCK_ROWS)
        columns[block] = _GAUSSIAN(codes[block].astype(np.float32), basis)

    list(map_threads(fill, range(0, len(codes), _BLOCK_ROWS), threads=threads))
    return columns


def stack(
    held_out: np.ndarray, training: TrainingSet
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """Fit the stacking weights to scores shaped (learners, rows, outputs).

    The stacked scores are returned too, as `TrainingSet.calibrate` takes them, and each learner's
    loss, unless too few patients could be held out.
    """
    task, pool = training.label_task, training.features.pool
    # Once the only patient of a stratum is left out, the fit knows nothing of that stratum.
    strata = task.strata(training.targets)
    usable = groups_per_stratum(training.groups, strata)[strata] > 1
    targets, groups = training.targets[usable], training.groups[usable]
    stacked = np.full((len(usable), task.n_scores), np.nan)
    if len(np.unique(targets)) < 2:
        return np.full(len(held_out), 1 / len(held_out)), stacked, []
    scores = [pool(each)[usable] for each in held_out]
    weights = stacking_weights(scores, targets, groups, task)
    stacked[usable] = pool(np.tensordot(weights, held_out, axes=1))[usable]
    return weights, stacked, [task.loss(targets, each) for each in scores]


def stacking_weights(
    scores: Sequence[np.ndarray], targets: np.ndarray, groups: np.ndarray, task: LabelTask
) -> np.ndarray:
    """Weigh the learners' held-out scores by non-negative ridge regression, with a sum of 1.

    If no learner beats chance, the weights are equal.
    """
    from scipy.optimize import nnls

    weights = task.sample_weights(targets) / len(targets)
    columns = np.stack([task.least_squares_targets(targets), *scores])
    columns -= (weights @ columns)[:, np.newaxis]  # The calibration will set the offsets.
    columns = (columns * np.sqrt(weights)[:, np.newaxis]).reshape(len(columns), -1)
    response, design = columns[0], columns[1:].T
    penalty = np.linalg.norm(design, axis=0) * np.sqrt(_STACKING_PENALTY / len(np.unique(groups)))
    fitted = nnls(np.vstack([design, np.diag(penalty)]), np.pad(response, (0, len(scores))))[0]
    return fitted / fitted.sum() if fitted.any() else np.full(len(scores), 1 / len(scores))
