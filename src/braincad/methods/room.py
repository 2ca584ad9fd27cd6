"""Refuse a method that would outgrow memory, before any of its tuning is spent."""

import psutil

from braincad.errors import InputError
from braincad.features.extraction import Step
from braincad.features.scanset import ScanSet
from braincad.methods.stage import Learner

_BYTES_A_FEATURE = 12  # the table, an inner fold of it and a reducer's work, in single precision


def require_room(scans: ScanSet, step: Step, *learners: Learner) -> None:
    rows, width = scans.table_shape(step)
    for learner in learners:
        if rows > learner.most_rows:
            raise InputError(
                f"{learner.name} compares every pair of training slices, and {rows:,} are more "
                f"than its limit of {learner.most_rows:,}. Use auto, or stages with no such "
                "limit, such as the reducers pca and drkpls and the classifiers rf and knn."
            )
    needed, memory = rows * width * _BYTES_A_FEATURE, psutil.virtual_memory().total
    if needed > memory:
        raise InputError(
            f"{rows:,} training slices with {width:,} {step.name} features each need about "
            f"{needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}. Use auto, or fewer "
            "features, such as pixels:size=32."
        )
