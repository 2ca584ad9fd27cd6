from .c45 import C45 as C45
from .kernel_pls import DRKPLS as DRKPLS
from .kernel_pls import KernelPLS as KernelPLS
from .stepwise_lda import StepwiseLDA as StepwiseLDA
from .svm import LSSVM as LSSVM
