from .cohort.cohort import Cohort as Cohort
from .cohort.loading import load_cohort as load_cohort
from .cohort.loading import load_scans as load_scans
from .errors import InputError as InputError
from .methods.catalogue import make_method as make_method
from .runtime.cluster import use_scheduler as use_scheduler
from .runtime.progress import show_progress as show_progress
from .study.check import check as check
from .study.demo import demo as demo
from .study.evaluate import evaluate as evaluate
from .study.model import load_model as load_model
from .study.segment import segment as segment
from .study.train import train as train

__version__: str
