"""Computer-aided diagnosis from brain MRI, with scores that hold on new patients."""

import lazy_loader

from braincad.version import VERSION as __version__  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
