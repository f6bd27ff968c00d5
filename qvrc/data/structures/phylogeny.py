"""Brownian motion on a tree of height 1, with the root at zero."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from qvrc.data.structures.base import FieldDraws, Matrices, Relation, locate


@dataclass(frozen=True)
class _Subtree:
    """The edges above some tips, in preorder, with unbranched runs joined into one."""

    parents: list[int]  # -1 at the root
    lengths: np.ndarray
    ends: np.ndarray  # the tree's node at the lower end of each edge
    edge_of: np.ndarray  # by node of the tree, the edge that runs through it, or -1

    def tour(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A depth-first tour: each step's edge and direction, and the step down each edge."""
        count = len(self.parents)
        above, below = [0] * count, [1] * count
        for edge, parent in enumerate(self.parents):
            above[edge] = above[parent] + 1 if parent >= 0 else 0
        for edge in reversed(range(count)):
            if self.parents[edge] >= 0:
                below[self.parents[edge]] += below[edge]
        edges = np.arange(count)
        down = 2 * edges - above
        crossed, direction = np.empty(2 * count, dtype=np.int64), np.full(2 * count, -1.0)
        crossed[down] = crossed[down + 2 * np.array(below) - 1] = edges
        direction[down] = 1.0
        return crossed, direction, down


class Phylogeny(Relation):
    """Nodes are in preorder, the root first. `tips` label the nodes that have no children."""

    kind = "tree"

    def __init__(self, parents: list[int], lengths: list[float], tips: list[str]) -> None:
        self.parents, self.lengths, self.tips = parents, lengths, tips
        self._tip_nodes = np.setdiff1d(np.arange(len(parents)), parents)
        depths = [0.0] * len(parents)
        for node in range(1, len(parents)):
            depths[node] = depths[parents[node]] + lengths[node]
        self.tip_depths = np.array(depths)[self._tip_nodes]
        self.height = max(depths)

    def stored(self) -> dict[str, Any]:
        return {"parents": self.parents, "lengths": self.lengths, "tips": self.tips}

    @classmethod
    def restored(cls, stored: Mapping[str, Any], matrices: Matrices) -> Self:
        tree = cls(**stored)
        in_order = all(0 <= parent <= node for node, parent in enumerate(tree.parents[1:]))
        if not in_order or len(tree.tips) != len(tree._tip_nodes) or min(tree.lengths) < 0:
            raise ValueError("not a tree")
        return tree

    def arrays(self, levels: Sequence[str]) -> dict[str, np.ndarray]:
        nodes = self._nodes(levels)
        subtree = self._subtree(nodes)
        crossed, direction, down = subtree.tour()
        return {
            "tour_edge": crossed,
            "tour_weight": direction * np.sqrt(subtree.lengths)[crossed],
            "tour_tip": down[subtree.edge_of[nodes]],
        }

    def extend(
        self, levels: Sequence[str], new: Sequence[str], draws: FieldDraws, rng: np.random.Generator
    ) -> np.ndarray:
        """New tips split the known edges; the pieces of each form a Brownian bridge."""
        old_nodes, new_nodes = self._nodes(levels), self._nodes(new)
        known = self._subtree(old_nodes)
        whole = self._subtree(np.concatenate([old_nodes, new_nodes]))
        steps = np.sqrt(whole.lengths)[:, None] * rng.standard_normal(
            (len(whole.lengths), len(draws.latent))
        )
        pieces = np.flatnonzero(known.edge_of[whole.ends] >= 0)
        split = known.edge_of[whole.ends[pieces]]
        shortfall = np.sqrt(known.lengths)[:, None] * draws.latent.T
        np.subtract.at(shortfall, split, steps[pieces])
        share = whole.lengths[pieces] / np.maximum(known.lengths[split], np.finfo(float).tiny)
        steps[pieces] += share[:, None] * shortfall[split]
        for edge, parent in enumerate(whole.parents):
            if parent >= 0:
                steps[edge] += steps[parent]
        return steps[whole.edge_of[new_nodes]].T

    def _nodes(self, levels: Sequence[str]) -> np.ndarray:
        """In Newick an underscore stands for a space, so either spelling finds a tip."""
        spellings = {tip.replace(" ", "_"): tip for tip in self.tips}
        exact = set(self.tips)
        names = [n if n in exact else spellings.get(n.replace(" ", "_"), n) for n in levels]
        return self._tip_nodes[locate(names, self.tips, self.kind)]

    def _subtree(self, tips: np.ndarray) -> _Subtree:
        count = len(self.parents)
        branches, last_end = [0] * count, [-1] * count
        for tip in tips.tolist():
            last_end[tip] = tip
        for node in range(count - 1, 0, -1):
            if branches[node] > 1:
                last_end[node] = node
            if last_end[node] >= 0:
                branches[self.parents[node]] += 1
                last_end[self.parents[node]] = last_end[node]
        end_of = np.array([-1, *last_end[1:]])
        crossed = np.flatnonzero(end_of >= 0)
        ends, top, edges = np.unique(end_of[crossed], return_index=True, return_inverse=True)
        edge_of = np.full(count, -1)
        edge_of[crossed] = edges
        lengths = np.bincount(edges, np.array(self.lengths)[crossed]) / self.height
        parents = edge_of[np.array(self.parents)[crossed[top]]]
        return _Subtree(parents.tolist(), lengths, ends, edge_of)
