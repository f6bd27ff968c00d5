"""Warm-up. The chains pool their draws to fit the coordinates, the metric and the step size."""

import numpy as np

from qvrc.backend.chains import Chains, Segment
from qvrc.ir.bend import best_knee, rebent

# The ends of the windows as shares of the warm-up; after the last, only the step size adapts.
_WINDOW_ENDS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7)
_TUNED_UNTIL, _BENT_AT = 0.2, 0.4
_SHALLOW_UNTIL, _SHALLOW_DEPTH = 0.05, 5  # long paths are wasted while the metric is poor
_CAUTIOUS = 0.98
_FEW, _MANY = 16, 100  # coordinates
_SHORT_PATH, _HALF_TURN = 1.7, 3.5  # a standard normal takes 2 pi to go round
_PAST_HALF, _NEARLY_ROUND = 3.25, 5.9
_MOST_GROWTH = 1.25  # of the adapted step, to save half of a tree
_CHEAP = 20_000  # additions; below this, start-up takes longer than sampling


def find_start(chains: Chains) -> bool:
    """Scatter the chains where the density is finite."""
    shape = chains.positions.shape
    spread = np.full(shape[1], 0.5)
    if chains.density.target.tuning:
        _newton(chains)
    positions, finite = np.zeros(shape), np.zeros(shape[0], bool)
    for width in (2, 1, 0.5, 0.1, 0.01, 0, *[2, 4, 8] * 20):
        trial = chains.rng.uniform(-width * spread, width * spread, shape)
        positions[~finite] = positions[finite][0] if finite.any() and width > 2 else trial[~finite]
        finite = chains.move_to(positions)
        if finite.all():
            return True
    return False


def _newton(chains: Chains) -> None:
    """Damped Newton steps that take the tuned coordinates' origin to the conditional mode."""
    assert chains.density.target.tuning is not None
    tune, origin = chains.density.target.tuning.tune, np.zeros((1, *chains.positions.shape))
    (curvature, best), kept, damping = chains.curvature(origin), chains.settings, 1.0
    for _ in range(40):
        if not np.isfinite(best):
            break
        chains.set(tune(curvature, damping))
        found, height = chains.curvature(origin)
        gain = height - best
        if gain > -1e-6 * abs(best):
            curvature, best, kept, damping = found, height, chains.settings, max(damping / 3, 1.0)
            if gain < 1.0:
                break
        else:
            damping *= 3
    chains.set(kept)


def _retune(chains: Chains, segment: Segment) -> None:
    """Fit the coordinates to the latest draws, and start again from their standard normal law."""
    tuning, settings, before = chains.density.target.tuning, chains.settings, chains.positions
    assert tuning is not None
    count = segment.positions.shape[1]
    chosen = np.unique(np.linspace(count // 2, count - 1, 6).astype(int))
    curvature, height = chains.curvature(
        chains.metric.outward(segment.positions[:, chosen]).swapaxes(0, 1)
    )
    if np.isnan(height):
        return
    chains.set(tuning.tune(curvature))
    tuned = chains.density.layout.mask(tuning.coordinates)
    positions = np.where(tuned, chains.rng.standard_normal(before.shape), before)
    if not chains.move_to(positions).all():
        chains.set(settings)
        chains.move_to(before)


def _refine_metric(chains: Chains, segment: Segment, keep: np.ndarray) -> None:
    first, size = segment.positions.shape[1] // 4, segment.positions.shape[2]
    positions, gradients = (
        a[:, first:].reshape(-1, size) for a in (segment.positions, segment.gradients)
    )
    here = chains.positions
    chains.metric = chains.metric.refined(positions, gradients, keep)
    chains.move_to(here)


def _bend_scales(chains: Chains, draws: np.ndarray) -> None:
    positions, ratio, settings = chains.positions, np.ones(draws.shape[1]), dict(chains.settings)
    for coordinate, setting in chains.density.target.knees.items():
        own = chains.density.layout.mask([coordinate])
        knee = best_knee(draws[:, own])
        if knee.any():
            settings[setting] = knee.reshape(setting.shape)
            positions[:, own] = rebent(positions[:, own], knee)
            widths = rebent(draws[:, own], knee).std(0), draws[:, own].std(0)
            ratio[own] = np.divide(*widths, out=np.ones_like(knee), where=knee != 0)
    chains.set(settings)
    chains.metric = chains.metric.widened(ratio)
    chains.move_to(positions)


def warm_up(chains: Chains) -> None:
    options, tuning = chains.options, chains.density.target.tuning
    total, depth = options.num_warmup, options.max_tree_depth
    accept = options.target_accept or (0.9 if chains.density.log_density.cost < _CHEAP else 0.8)
    chains.restart(0.1)
    limit, easy = depth, False
    for share in _WINDOW_ENDS:
        count = round(share * total) - chains.iterations
        if count < 8:
            continue
        shallow = share <= _SHALLOW_UNTIL
        segment = chains.advance(
            count, min(limit, _SHALLOW_DEPTH) if shallow else limit, min(accept, 0.8)
        )
        retuning = tuning is not None and share <= _TUNED_UNTIL
        keep = chains.density.layout.mask(tuning.coordinates if tuning and retuning else ())
        step_size = _pooled(chains)
        if easy := easy or _mixes_freely(segment):
            limit = min(depth, _depth_to_cover(_SHORT_PATH, step_size))
        if retuning:
            _retune(chains, segment)
        draws = chains.metric.outward(segment.positions) if share == _BENT_AT else None
        _refine_metric(chains, segment, keep)
        if draws is not None:
            _bend_scales(chains, draws.reshape(-1, draws.shape[2]))
        chains.restart(max(step_size, 0.1) if shallow else step_size)
    _settle_step_size(chains, accept, limit)


def _settle_step_size(chains: Chains, accept: float, adapting_depth: int) -> None:
    """Adapt, try the result, and adapt again more cautiously if that diverged."""
    depth, remaining = chains.options.max_tree_depth, chains.options.num_warmup - chains.iterations
    third = 0 if chains.options.target_accept or remaining < 60 else remaining // 3
    if remaining:
        chains.advance(remaining - 2 * third, adapting_depth, accept)
    adapted = _pooled(chains)
    _fix_step_size(chains, adapted)
    if not third:
        return
    trial = chains.advance(third, depth)
    if trial.stats["diverging"].any():
        chains.advance(third, depth, _CAUTIOUS)
        _fix_step_size(chains, _pooled(chains))
        return
    steps = np.inf
    if _mixes_freely(trial):  # longer paths would mirror each draw, and its spread would not mix
        steps = 2 ** _depth_to_cover(_HALF_TURN, _MOST_GROWTH * adapted) - 1
        chains.restart(_HALF_TURN / steps)
    last = chains.advance(third, depth).stats
    if last["diverging"].any() or last["n_steps"].mean() > 2 * steps:
        _fix_step_size(chains, min(adapted, _pooled(chains)))


def _fix_step_size(chains: Chains, step_size: float) -> None:
    if chains.density.layout.size > _FEW:
        step_size = off_resonance(step_size)
    chains.restart(step_size)


def off_resonance(step_size: float) -> float:
    """If one tree stops just short of half a turn and the next goes right round, NUTS sees no
    U-turn in either, and goes on for hundreds of steps. A slightly shorter step avoids that.
    """
    steps = 2 ** _depth_to_cover(_NEARLY_ROUND, step_size) - 1
    return _NEARLY_ROUND / steps if steps // 2 * step_size < _PAST_HALF else step_size


def _mixes_freely(segment: Segment) -> bool:
    """Whether there are many coordinates, and every one forgets its last draw."""
    _, count, size = segment.positions.shape
    if size <= _MANY or count < 50:
        return False
    centred = segment.positions - segment.positions.mean((0, 1))
    lagged = (centred[:, 1:] * centred[:, :-1]).mean((0, 1)) / (centred.var((0, 1)) + 1e-300)
    noise = 1 / np.sqrt(centred.size / size)
    return bool(np.median(lagged) < -0.15 and lagged.max() < 5 * noise)


def _depth_to_cover(length: float, step_size: float) -> int:
    return int(np.ceil(np.log2(length / step_size + 1)))


def _pooled(chains: Chains) -> float:
    return float(np.exp(np.median(np.log(chains.step_sizes + 1e-300))))
