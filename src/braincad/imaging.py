"""The segmentation algorithms that users call directly, on a scan or an array.

Each is imported on first use, so that only those who need Numba wait for it to load.
"""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from braincad.segmentation.contours import anisotropic_diffusion as anisotropic_diffusion
    from braincad.segmentation.contours import lgdf_contour as lgdf_contour
    from braincad.segmentation.outlining import outline_lesion as outline_lesion
    from braincad.segmentation.prompts import Prompt as Prompt

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "braincad.segmentation",
    submod_attrs={
        "contours": ["anisotropic_diffusion", "lgdf_contour"],
        "outlining": ["outline_lesion"],
        "prompts": ["Prompt"],
    },
)
