"""Rank-normalised R-hat and effective sample sizes (Vehtari et al. 2021), many series at once.

Every fit ends with these, and importing arviz-stats takes longer than a small fit does.
The tests hold them equal to arviz-stats. Arrays are (series, chain, draw).
"""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

LEAST_DRAWS = 12  # a chain, for autocorrelations of its halves
_SERIES_AT_ONCE = 32  # keeps the work arrays in the processor's cache


class Diagnostics(NamedTuple):
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    rhat: np.ndarray


def diagnose(series: np.ndarray) -> Diagnostics:
    """A constant series counts as converged; a short or non-finite one gets NaN."""
    result = np.full((3, len(series)), np.nan)
    if series.shape[2] >= LEAST_DRAWS:
        for start in range(0, len(series), _SERIES_AT_ONCE):
            block = slice(start, start + _SERIES_AT_ONCE)
            with np.errstate(all="ignore"):
                result[:, block] = _diagnose_block(np.ascontiguousarray(series[block], float))
        result[:, ~np.isfinite(series).all(axis=(1, 2))] = np.nan
    return Diagnostics(*result)


def suspicion(values: np.ndarray) -> np.ndarray:
    """A cheap score, for (chain, draw, series), that is high where `diagnose` would complain.

    It is the variance between the means of stretches of chain over the whole variance, which
    estimates 1 / ESS, or the like figure for the squares if that is greater.
    """
    chains, draws, count = values.shape
    stretches = min(10, draws)
    length = draws // stretches
    blocks = values[:, : stretches * length].reshape(chains, stretches, length, count)
    means = blocks.mean(axis=2)
    squares = np.einsum("csdn,csdn->csn", blocks, blocks) / length
    centre = means.mean(axis=(0, 1))
    spreads = squares - 2 * centre * means + centre**2
    variance = spreads.mean(axis=(0, 1))
    with np.errstate(all="ignore"):
        scores = np.maximum(_drift(means) / variance, _drift(spreads) / (2 * variance**2))
    return np.where(np.isfinite(variance), np.nan_to_num(scores), np.inf)


def effective_size(series: np.ndarray) -> np.ndarray:
    """ESS of the mean, by Geyer's initial monotone sequence."""
    _, chains, draws = series.shape
    means = series.mean(axis=2, keepdims=True)
    padded = 1 << (2 * draws - 1).bit_length()
    spectrum = np.fft.rfft(series - means, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = np.fft.irfft(power, padded)[:, :draws] / draws
    within = covariance[:, :1] * draws / (draws - 1)
    total = covariance[:, :1] + (means.var(axis=1, ddof=1) if chains > 1 else 0.0)
    correlation = 1 - (within - covariance) / np.where(total > 0, total, 1.0)
    correlation[:, 0] = 1

    last = (draws - 3) // 2
    even = correlation[:, : 2 * last + 1 : 2]
    pairs = even + correlation[:, 1 : 2 * last + 2 : 2]
    counted = np.logical_and.accumulate(pairs > 0, axis=1)
    counted[:, last] = False
    stop = np.arange(len(series)), counted.sum(axis=1)
    remainder = np.where((even[stop] > 0) | (pairs[stop] >= 0), even[stop], 0.0)
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * counted).sum(axis=1) - 1 + remainder
    size = chains * draws
    return np.where(total[:, 0] > 0, size / np.maximum(time, 1 / np.log10(size)), size)


def _drift(means: np.ndarray) -> np.ndarray:
    return means.var(axis=(0, 1)) + means.mean(axis=1).var(axis=0) * 4


def split_chains(series: np.ndarray) -> np.ndarray:
    half = series.shape[2] // 2
    return np.concatenate([series[:, :, :half], series[:, :, -half:]], axis=1)


def _diagnose_block(series: np.ndarray) -> np.ndarray:
    halves = split_chains(series)
    scores = _normal_scores(halves)
    median = quantiles(halves.reshape(len(series), -1), [0.5])[0]
    folded = _normal_scores(np.abs(halves - median[:, None, None]))
    tails = [
        effective_size((halves <= bound[:, None, None]).astype(float))
        for bound in quantiles(series.reshape(len(series), -1), [0.05, 0.95])
    ]
    rhat = np.maximum(_rhat(scores), _rhat(folded))
    return np.array([effective_size(scores), np.minimum(*tails), rhat])


def quantiles(rows: np.ndarray, shares: list[float]) -> np.ndarray:
    """R's default quantiles of each row, as (share, row). A sort beats NumPy's selection here."""
    ordered = np.sort(rows, axis=1)
    positions = np.array(shares) * (rows.shape[1] - 1)
    below = ordered[:, np.floor(positions).astype(int)].astype(float)
    above = ordered[:, np.ceil(positions).astype(int)]
    weight = positions % 1
    with np.errstate(invalid="ignore"):
        between = np.where(above == below, below, (1 - weight) * below + weight * above)
    return np.where(np.isnan(ordered[:, -1:]), np.nan, between).T


def _rhat(series: np.ndarray) -> np.ndarray:
    draws = series.shape[2]
    between = series.mean(axis=2).var(axis=1, ddof=1)
    within = series.var(axis=2, ddof=1).mean(axis=1)
    return np.where(between + within > 0, np.sqrt(between / within + (draws - 1) / draws), 1.0)


def _normal_scores(series: np.ndarray) -> np.ndarray:
    """Each value's normal quantile by its rank in its series; ties share their mean rank."""
    rows = series.reshape(len(series), -1)
    size = rows.shape[1]
    order = np.argsort(rows, axis=1)
    ordered = np.take_along_axis(rows, order, axis=1)
    starts = np.ones(rows.shape, bool)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=rows.size)
    by_rank = np.repeat(_half_rank_scores(size)[2 * (firsts % size) + lengths - 1], lengths)
    scores = np.empty(rows.shape)
    np.put_along_axis(scores, order, by_rank.reshape(rows.shape), axis=1)
    return scores.reshape(series.shape)


@cache
def _half_rank_scores(size: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., size."""
    shares = (np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
