"""The stages that the classification papers propose and compare with."""

from braincad.methods.stage import Features, Learner
from braincad.methods.stages.descriptors import DWPT, RIPPLET, TEXTURE
from braincad.methods.stages.gepsvm import GEPSVM
from braincad.methods.stages.kernel_projections import DRKPLS, KPCA, KPLS
from braincad.methods.stages.manifolds import ISOMAP, LLE, SDE
from braincad.methods.stages.mdr import MDR
from braincad.methods.stages.multilinear import MLDA, MPCA
from braincad.methods.stages.projections import ICA, LDA, LSA, PLS
from braincad.methods.stages.selectors import FORWARD, RFE, SWLDA, TTEST

FEATURES: tuple[Features, ...] = (TEXTURE, DWPT, RIPPLET)
REDUCERS: tuple[Learner, ...] = (
    *(LDA, PLS, ICA, LSA, KPCA, KPLS, DRKPLS, ISOMAP, LLE, SDE),
    *(MPCA, MLDA, MDR, SWLDA, TTEST, FORWARD, RFE),
)
CLASSIFIERS: tuple[Learner, ...] = (GEPSVM,)
