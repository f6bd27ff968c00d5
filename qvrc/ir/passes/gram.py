"""Gaussian rows through their sufficient statistics, so that a gradient does not grow with them."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from qvrc.ir import by_level, graph
from qvrc.ir.design import Block, Design
from qvrc.ir.graph import Node
from qvrc.ir.kernels import LOG_ROOT_TWO_PI
from qvrc.ir.passes.regroup import Regrouped
from qvrc.ir.target import Declined, Rewrite, Target

_ROWS_AT_ONCE = 20_000
_LONGEST_RUN = 16
_DENSE_GAIN = 8  # a gathered entry costs about as much as this many of a matrix


@dataclass(frozen=True)
class LeastSquares:
    """The log likelihood is -sum(weight x (y - linear part)^2) / (2 scale^2), and a constant."""

    y: np.ndarray  # less the offset
    weight: np.ndarray
    scale: Node  # a scalar


def least_squares(found: Regrouped) -> LeastSquares | Declined:
    rows, offset = found.gaussian, found.design.predictors[0].offset
    if rows is None:
        return Declined("the rows are not Gaussian with one linear mean")
    if not (rows.scale.is_constant or rows.scale.size == 1):
        return Declined("the scale of the rows varies with both the row and a latent")
    scaled = any(c.row_scale.uniform != 1 for b in found.design.blocks for c in b.columns)
    if scaled or not offset.is_constant:
        return Declined("the mean depends on other latents row by row")
    if rows.scale.is_constant:
        return LeastSquares(
            rows.y - offset.value, rows.weight / rows.scale.value**2, graph.lift(1.0)
        )
    return LeastSquares(rows.y - offset.value, rows.weight, graph.reshape(rows.scale))


def use_gram(target: Target, found: Regrouped) -> Rewrite | Declined:
    problem = least_squares(found)
    if isinstance(problem, Declined):
        return problem
    assert found.gaussian is not None
    rows, terms = found.gaussian, list(target.terms)
    if rows.scale.is_constant:
        log_scales = graph.total(graph.lift(rows.weight) * graph.log(rows.scale))
    else:
        log_scales = rows.weight.sum() * graph.log(problem.scale)
    squares = _sum_of_squares(found.design, problem) / graph.square(problem.scale)
    terms[rows.position] = -0.5 * squares - log_scales - rows.weight.sum() * LOG_ROOT_TWO_PI
    explanation = f"{found.design.rows:,} Gaussian rows enter through their sums of products"
    return Rewrite(replace(target, terms=tuple(terms)), explanation)


def _sum_of_squares(design: Design, problem: LeastSquares) -> Node:
    columns = [*design.predictors[0].matrix, problem.y]
    signed = graph.concatenate([design.beta, graph.lift(np.array([-1.0]))][not design.width :])
    # The triangle of a QR decomposition loses no digits where the residuals are small.
    triangle = np.zeros((0, len(columns)))
    for first in range(0, design.rows, _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        rows = np.array([column[part] for column in columns]) * np.sqrt(problem.weight[part])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, rows.T]), mode="r"))
    parts = [graph.total(graph.square(triangle @ signed))]
    for block in design.blocks:
        weights = [problem.weight * column.weight for column in block.columns]
        cross = np.array([[2.0 * block.sums(w * x) for w in weights] for x in columns])
        own = np.array([[block.sums(w * c.weight) for c in block.columns] for w in weights])
        effects = graph.reshape(block.effects, 1, *block.effects.shape)
        along = graph.reshape(signed @ cross.reshape(len(columns), -1), *effects.shape)
        parts.append(graph.total(effects * (along + by_level.product(effects, graph.lift(own)))))
    pairs = combinations(sorted(design.blocks, key=lambda block: block.count), 2)
    parts += [2.0 * _between(a, b, problem.weight) for a, b in pairs]
    return graph.add_all(parts)


def _between(first: Block, second: Block, weight: np.ndarray) -> Node:
    """The weighted sum over rows of the product of two blocks' effects, by pair of levels."""
    cells, cell = np.unique(first.levels * second.count + second.levels, return_inverse=True)
    left, right = np.divmod(cells, second.count)
    sums = np.array(
        [
            [np.bincount(cell, weight * a.weight * b.weight) for b in second.columns]
            for a in first.columns
        ]
    )
    if first.count * second.count <= _DENSE_GAIN * len(cells):
        dense = np.zeros(first.effects.shape + second.effects.shape)
        dense[:, left, :, right] = sums.transpose(2, 0, 1)
        a, b = (graph.reshape(block.effects, -1) for block in (first, second))
        return graph.total(a * (dense.reshape(a.size, b.size) @ b))
    return _sparse(first, second, left, right, sums)


def _sparse(
    first: Block, second: Block, left: np.ndarray, right: np.ndarray, sums: np.ndarray
) -> Node:
    """The cells of each level of `first` are laid in runs of one length, and added up by run."""
    length = int(np.clip(len(left) // (3 * first.count), 1, _LONGEST_RUN))
    counts = np.bincount(left)
    runs = -(-counts // length)
    within = np.arange(len(left)) - (counts.cumsum() - counts)[left]
    slots = within % length, (runs.cumsum() - runs)[left] + within // length
    index = np.resize(np.arange(second.count), (length, runs.sum()))  # padding has no weight
    weights = np.zeros(sums.shape[:2] + index.shape)
    index[slots], weights[:, :, slots[0], slots[1]] = right, sums
    owners, others = graph.lift(np.repeat(np.arange(first.count), runs)), graph.lift(index)
    gathered = [graph.take(graph.pick(second.effects, k), others) for k in range(sums.shape[1])]
    products = []
    for k, own in enumerate(weights):
        by_run = graph.fold("sum", graph.add_all(map(Node.__mul__, gathered, own, strict=True)), 0)
        products.append(graph.take(graph.pick(first.effects, k), owners) * by_run)
    return graph.total(graph.add_all(products))
