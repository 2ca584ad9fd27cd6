"""Feature rows of a real cohort, for benchmarks of estimators alone."""

import numpy as np
import pandas as pd
from PIL import Image


def load(table_path, size, label="label", count=None):
    """Pictures reduced to `size` by block means: (rows, labels, table), or `count` at random."""
    table = pd.read_csv(table_path)
    table = table.sample(count, random_state=0) if count else table
    pictures = (Image.open(table_path.parent / name).convert("F") for name in table["image"])
    rows = np.array([np.ravel(p.resize((size, size), Image.Resampling.BOX)) for p in pictures])
    return rows, pd.factorize(table[label], sort=True)[0], table
