"""Stepwise regression on a two-class label, refitting statsmodels' OLS for every candidate."""

import numpy as np
from statsmodels.regression.linear_model import OLS


def stepwise_regression(rows, labels, most, p_enter=0.15, p_remove=0.20):
    """The steps, as (action, feature, F, p)."""

    def tests(columns):
        fit = OLS(labels.astype(float), np.c_[np.ones(len(rows)), rows[:, columns]]).fit()
        return list(zip(fit.tvalues[1:] ** 2, fit.pvalues[1:], columns, strict=True))

    chosen, steps = [], []
    while len(chosen) < min(most, rows.shape[1]):
        outside = (column for column in range(rows.shape[1]) if column not in chosen)
        f, p, feature = max(tests([*chosen, column])[-1] for column in outside)
        if p >= p_enter:
            break
        chosen.append(feature)
        steps.append(("enter", feature, f, p))
        while (worst := min(tests(chosen)))[1] > p_remove:
            chosen.remove(worst[2])
            steps.append(("remove", worst[2], *worst[:2]))
    return steps
