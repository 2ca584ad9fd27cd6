"""The plain implementations that benchmarks time ours against, which tests use as references."""

from pathlib import Path
from runpy import run_path

PEERS = Path(__file__).parents[1] / "benchmarks" / "peers"

nipals, rank_test = map(run_path(str(PEERS / "rank_test.py")).get, ("nipals", "rank_test"))
stepwise_regression = run_path(str(PEERS / "stepwise_regression.py"))["stepwise_regression"]
