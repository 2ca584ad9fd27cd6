from .contour import lgdf_contour as lgdf_contour
from .diffusion import anisotropic_diffusion as anisotropic_diffusion
from .outlining.outline import outline_lesion as outline_lesion
from .outlining.prompts import Prompt as Prompt
