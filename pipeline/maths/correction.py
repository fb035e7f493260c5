"""Learns when a cheap label is wrong, from the few pairs that also have a trusted one. No torch.

A logistic model of "the cheap label is right" is fitted to the chosen reply's lead in each probe,
and to the size of that lead. Its probability is then the soft label of every other pair.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

_PENALTIES, _FOLDS = (0.3, 1, 3, 10, 30, 1000), 5


@dataclass(frozen=True)
class Correction:
    is_right: np.ndarray  # the probability, for every pair
    held_out: np.ndarray  # for the trusted pairs, each from a model that did not see it


def learn(leads: np.ndarray, trusted: np.ndarray, was_right: np.ndarray) -> Correction:
    """`leads` is [pairs, probes]. `trusted` are places in it, and `was_right` their outcomes."""
    # Tied at 0, so that no lead stays no lead. A rare probe must not get a long lever from its SD.
    typical = np.array([np.abs(lead[lead != 0]).mean() if lead.any() else 1.0 for lead in leads.T])
    squashed = np.arcsinh(leads / typical)
    features = np.column_stack([np.ones(len(leads)), squashed, np.abs(squashed)])
    x, folds = features[trusted], np.arange(len(trusted)) % _FOLDS

    def cross_validated(penalty: float) -> np.ndarray:
        logits = np.empty(len(x))
        for fold in range(_FOLDS):
            held = folds == fold
            logits[held] = x[held] @ _fit(x[~held], was_right[~held], penalty)
        return logits

    trials = {penalty: cross_validated(penalty) for penalty in _PENALTIES}
    best = min(trials, key=lambda penalty: _loss(trials[penalty], was_right))
    return Correction(
        special.expit(features @ _fit(x, was_right, best)), special.expit(trials[best])
    )


def _loss(logits: np.ndarray, outcomes: np.ndarray) -> float:
    return float((np.logaddexp(0, logits) - outcomes * logits).sum())


def _fit(x: np.ndarray, outcomes: np.ndarray, penalty: float) -> np.ndarray:
    penalties = np.append(0.01, np.full(x.shape[1] - 1, penalty))  # the constant is nearly free

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ weights
        slope = x.T @ (special.expit(logits) - outcomes) + penalties * weights
        return _loss(logits, outcomes) + penalties @ weights**2 / 2, slope

    return optimize.minimize(objective, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x
