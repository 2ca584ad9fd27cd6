"""What fitted stages become. They need NumPy alone, and are what a model file holds."""

import importlib
import pkgutil

# A model file names predictors by kind, and importing a module is what registers its kinds.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
