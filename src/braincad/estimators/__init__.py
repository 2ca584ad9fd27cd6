"""Reducers and classifiers, as scikit-learn estimators. They know arrays, not scans.

The five that are exported here are those that scikit-learn lacks. `catalogue` lists them all.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
