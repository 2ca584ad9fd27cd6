from .c45 import C45 as C45
from .lssvm import LSSVM as LSSVM
