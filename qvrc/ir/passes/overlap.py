"""Nests that are not nested, yet trade effects: species beside a tree of them, or most studies
within one species.

The coarser is drawn first, from what its rows say once the finer is integrated out. The finer
then makes up for where the coarser landed.
"""

from dataclasses import dataclass

import numpy as np

from qvrc.ir import graph
from qvrc.ir.design import Block
from qvrc.ir.graph import Node

_MOST_PARENTS = 2  # of a level, on average


@dataclass(frozen=True, eq=False)
class Overlap:
    """A cell is a pair of levels that has rows. Each block has one effect, on the same column."""

    fine: Block
    coarse: Block
    cell: np.ndarray  # by row
    first_rows: np.ndarray  # by cell

    @property
    def variance(self) -> Node:
        """Of the fine effect: one number, or one for each level."""
        return graph.fold("sum", graph.square(graph.pick(self.fine.loadings, 0)), 0)

    def lifted(self, effect: Node) -> Node:
        """The mean of a coarse effect over the rows of each fine level."""
        owners = self.fine.levels[self.first_rows]
        by_cell = graph.take(effect, self.coarse.levels[self.first_rows])
        if len(owners) == self.fine.count:
            return by_cell
        shares = np.bincount(self.cell) / np.bincount(self.fine.levels)[owners]
        return graph.segment_sum(by_cell * shares, owners, self.fine.count)

    def absorb(
        self, weights: np.ndarray, slope: np.ndarray, effect: np.ndarray, variance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows' information and slope without the fine effect, whose mean was `effect`."""
        block, column = self.fine, self.fine.columns[0]
        k, x = column.predictor, column.weight
        information = weights[k, k] * x**2
        posterior = (variance / (1 + variance * block.sums(information)))[block.levels]
        slope = slope + weights[k] * x * effect[block.levels]
        slope = slope - weights[k] * x * posterior * block.sums(slope[k] * x)[block.levels]
        kept = np.ones_like(slope)
        left = 1 - posterior * np.bincount(self.cell, information)[self.cell]
        kept[k] = np.sqrt(np.maximum(left, 0.0))
        return weights * kept * kept[:, None], slope


def overlaps_of(nests: list[list[Block]]) -> list[Overlap]:
    """Between each nest's last block and the blocks of earlier nests; the finest come first."""
    found = []
    for position, nest in reversed(list(enumerate(nests))):
        for earlier in nests[:position]:
            pairs = [_overlap(nest[-1], block) for block in earlier]
            found += [pair for pair in pairs if pair and all(pairs)]
    return found


def _overlap(fine: Block, coarse: Block) -> Overlap | None:
    if fine.structure or len(fine.columns) > 1 or len(coarse.columns) > 1:
        return None
    (own,), (other,) = fine.columns, coarse.columns
    if own.predictor != other.predictor or not np.array_equal(own.weight, other.weight):
        return None
    pairs = fine.levels * coarse.count + coarse.levels
    _, first_rows, cell = np.unique(pairs, return_index=True, return_inverse=True)
    crossed = len(first_rows) > min(_MOST_PARENTS * fine.count, fine.count * coarse.count // 2)
    return None if crossed else Overlap(fine, coarse, cell, first_rows)
