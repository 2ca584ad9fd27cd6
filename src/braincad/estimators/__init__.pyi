from .c45 import C45 as C45
from .drkpls import DRKPLS as DRKPLS
from .kernel_pls import KernelPLS as KernelPLS
from .lssvm import LSSVM as LSSVM
from .stepwise_lda import StepwiseLDA as StepwiseLDA
