"""A scikit-learn transformer from scans to features. Only its users import that library."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from braincad.building_blocks import Features, feature_names, load_samples
from braincad.cohort.cohort import Cohort
from braincad.features.catalogue import parse_extractor
from braincad.features.table import FeatureTable
from braincad.qc.contrasts import ScanKind
from braincad.qc.measurements import GEOMETRY
from braincad.qc.reading import fit_preprocessor, read_cohort


class ScanFeatures(TransformerMixin, BaseEstimator):
    """Turn scans into rows of features, as the first step of a scikit-learn pipeline.

    `X` has one scan for each sample. It is a list, array or Series of paths, arrays or nibabel
    images, an array shaped (n_scans, rows, columns), or a DataFrame with a column ``image``.
    Features are cached, so cross-validation extracts them only once.

    Parameters
    ----------
    features : str or callable
        An extractor as on the command line, such as ``"dwt"`` or ``"pixels:size=32"``. Or your own
        function, from a preprocessed 2D array to a vector of fixed length.
    jobs : int, optional
        The number of processes. None means one for each core.

    Attributes
    ----------
    preprocessor_ : Preprocessor
        Whether 2D images are cropped to the head, or keep the frame that those of `fit` shared.
    kind_ : ScanKind
        Whether `fit` had slices or volumes, and the number and any names of their contrasts.
        `transform` reorders named contrasts to match, and refuses other scans.
    n_features_out_ : int
        The length of a row.

    Notes
    -----
    scikit-learn needs one row for each sample, so a volume gives the mean of its slices' rows.
    `extract_features` keeps them apart.

    Slices of one patient must not lie on both sides of a fold. Use a grouped splitter, with
    `estimate_patients` if you have no ids.
    """

    def __init__(self, features: Features = "dwt", *, jobs: int | None = 1) -> None:
        self.features = features
        self.jobs = jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose the preprocessing for the scans `X`. The labels `y` are not used."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Choose the preprocessing for the scans `X`, and give their rows as `transform` does."""
        self.extractor_ = parse_extractor(self.features).resolved()
        cohort, store = read_cohort(
            load_samples(X), [GEOMETRY], [self.extractor_], skip_bad=False, jobs=self.jobs
        )
        self.preprocessor_ = fit_preprocessor(cohort)
        self.kind_ = ScanKind.of(cohort)
        rows = _one_row_each(cohort, store.table(cohort, self.extractor_, self.preprocessor_))
        self.n_features_out_ = rows.shape[1]
        return rows

    def transform(self, X: Any) -> np.ndarray:
        """Give a float32 row for each scan of `X`. A scan that cannot be used is an InputError."""
        check_is_fitted(self)
        cohort, store = read_cohort(
            load_samples(X),
            [GEOMETRY],
            [self.extractor_],
            preprocessor=self.preprocessor_,
            kind=self.kind_,
            skip_bad=False,
            jobs=self.jobs,
        )
        return _one_row_each(cohort, store.table(cohort, self.extractor_, self.preprocessor_))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns as `extract_features` does."""
        check_is_fitted(self)
        return np.array(feature_names(self.extractor_, self.n_features_out_), object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = False
        return tags


def _one_row_each(cohort: Cohort, table: FeatureTable) -> np.ndarray:
    """Average each scan's rows, and pass on any warning, since there is no report to hold it."""
    for finding in cohort.findings:
        if finding.severity != "note":
            warnings.warn(finding.text, stacklevel=2)
    values = table.values().astype(np.float32, copy=False)
    if len(values) == len(table):
        return values
    sums = np.add.reduceat(values, np.flatnonzero(table.positions == 0))
    return sums / np.bincount(table.scans)[:, np.newaxis].astype(np.float32)
