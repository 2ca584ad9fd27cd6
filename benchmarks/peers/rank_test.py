"""DR-KPLS as its paper states it: a rank call for each scan, then NIPALS on the scans kept."""

import numpy as np


def rank_test(rows, kernel):
    """The indices of the rows that raise the rank of the kernel matrix of those before them."""
    kept, matrix = [], np.empty((0, 0))
    for index in range(len(rows)):
        border = kernel(rows[[index]], rows[[*kept, index]])
        grown = np.block([[matrix, border.T[:-1]], [border]])
        if np.linalg.matrix_rank(grown) == len(grown):
            kept, matrix = [*kept, index], grown
    return kept


def nipals(gram, test_gram, targets, components):
    """Kernel PLS scores of test rows, scaled so that the training scores have unit length."""
    centring = np.eye(len(gram)) - 1 / len(gram)
    test_gram = (test_gram - gram.mean(axis=0)) @ centring
    deflated = gram = centring @ gram @ centring
    targets = centring @ targets
    scores, duals = [], []
    for _ in range(components):
        u, t = targets[:, 0], np.zeros(len(gram))
        for _ in range(5000):
            before, t = t, deflated @ u / np.linalg.norm(deflated @ u)
            u = targets @ (targets.T @ t)
            if np.linalg.norm(t - before) < 1e-10:
                break
        deflated = deflated - np.outer(t, t @ deflated)
        deflated = deflated - np.outer(deflated @ t, t)
        targets = targets - np.outer(t, t @ targets)
        scores.append(t)
        duals.append(u / np.linalg.norm(u))
    scores, duals = np.transpose(scores), np.transpose(duals)
    return test_gram @ duals @ np.linalg.inv(scores.T @ gram @ duals)
