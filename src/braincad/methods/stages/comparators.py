"""The stages that the classification papers propose and compare with."""

from braincad.methods.stage import Features, Learner

FEATURES: tuple[Features, ...] = ()
REDUCERS: tuple[Learner, ...] = ()
CLASSIFIERS: tuple[Learner, ...] = ()
