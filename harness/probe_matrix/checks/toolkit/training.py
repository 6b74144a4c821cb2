"""Optimizers and losses in NumPy, for the formulas of probes/references."""

from __future__ import annotations

from typing import Any

import numpy as np


def by_columns(rows: Any) -> Any:
    """An optimizer's lists, from what it makes of each parameter."""
    return [list(column) for column in zip(*rows)]


def adam_step(
    lists: list[Any], steps: Any, lr: Any, settings: list[Any], is_decoupled: bool
) -> Any:
    """`lists` are the parameters, the gradients and both averages. It gives them after the step."""
    beta1, beta2, decay, eps, maximize = settings
    rows = []
    for x, gradient, mean, square, step in zip(*lists, steps):
        g = (-gradient if maximize else gradient) + (decay * x if decay and not is_decoupled else 0)
        mean, square = beta1 * mean + (1 - beta1) * g, beta2 * square + (1 - beta2) * g * g
        move = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)
        rows.append((x * (1 - lr * decay * is_decoupled) - lr * move, gradient, mean, square))
    return by_columns(rows)


def adagrad_step(lists: list[Any], lr: Any, lr_decay: float, settings: list[Any]) -> Any:
    """`lists` are the parameters, the gradients, the sums and the steps."""
    decay, eps, maximize = settings
    rows = []
    for x, gradient, total, step in zip(*lists):
        g = (-gradient if maximize else gradient) + (decay * x if decay else 0)
        total = total + g * g
        rate = lr / (1 + (step - 1) * lr_decay)
        rows.append((x - rate * g / (np.sqrt(total) + eps), gradient, total, step))
    return by_columns(rows)


def sgd_step(lists: list[Any], lr: Any, momentum: float, settings: list[Any]) -> Any:
    """`lists` are the parameters, the gradients and the velocities."""
    decay, dampening, nesterov, maximize, is_first = settings
    rows = []
    for x, gradient, velocity in zip(*lists):
        g = (-gradient if maximize else gradient) + (decay * x if decay else 0)
        if momentum:
            velocity = g if is_first else momentum * velocity + (1 - dampening) * g
            g = g + momentum * velocity if nesterov else velocity
        rows.append((x - lr * g, gradient, velocity))
    return by_columns(rows)


def alignment_losses(log_probs: Any, targets: Any, lengths: Any, counts: Any, blank: int) -> Any:
    """The CTC loss of each sample: minus the log of the sum over all alignments with its target."""
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(counts)[:-1])
    losses = []
    for sample, (row, length, count) in enumerate(zip(rows, lengths, counts)):
        labels = np.full(2 * count + 1, blank)
        labels[1::2] = row[:count]
        may_skip = np.concatenate([[False, False], labels[2:] != labels[:-2]])[: len(labels)]
        paths = np.concatenate([[1.0], np.zeros(2 * count)])
        for time in range(length):
            moved = np.concatenate([[0, 0], paths])
            paths = paths + moved[1:-1] + moved[:-2] * may_skip
            paths = paths * np.exp(log_probs[time, sample, labels])
        losses.append(-np.log(paths[-2:].sum()))
    return np.array(losses)
