"""Tasks: what a model is asked for, and all that depends on the kind of its target.

Folds, tuning and the results' tables ask the task, and never look at a target themselves.
"""

from braincad.models.tasks.base import LabelTask, SegmentationTask, Task
from braincad.models.tasks.classification import ClassificationTask
from braincad.models.tasks.regression import RegressionTask

__all__ = ["ClassificationTask", "LabelTask", "RegressionTask", "SegmentationTask", "Task"]
