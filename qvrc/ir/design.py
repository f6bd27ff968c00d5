"""Affine predictors in the normal form of a mixed model: offset + X beta + group effects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np

from qvrc.ir import by_level, graph
from qvrc.ir.affine import Gathered, NotLinear, Term, Terms, squeezed
from qvrc.ir.graph import Node
from qvrc.ir.linear_map import LinearMap, coefficients

MOST_FIXED = 1000  # columns of X
LONGEST_FIXED = 40  # a longer latent that is gathered to the rows is a group effect
MOST_STRANDS = 10
_LANES, _MANY_ROWS = 4, 2000


@dataclass(frozen=True, eq=False)
class Strand:
    """One entry of a site for each level of a block; under a structure, the whole site."""

    site: Node
    source: Node
    elements: np.ndarray  # of the source, by level

    @property
    def by_level(self) -> Node:
        return graph.take(graph.reshape(self.source, -1), self.elements)


@dataclass(eq=False)
class Column:
    """A block's effect on one predictor: weight x row_scale x (loadings . strands)[level]."""

    predictor: int
    weight: np.ndarray
    row_scale: Node
    loadings: dict[Strand, Node] = field(default_factory=dict)  # scalars, or by level


@dataclass(eq=False)
class Block:
    """The effects of one grouping of the rows, or of one structure over it."""

    levels: np.ndarray  # by row
    first_rows: np.ndarray  # by level
    structure: tuple[Node, Node] | None  # the linear function of a variable that strands share
    strands: list[Strand] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.first_rows)

    @property
    def width(self) -> int:
        """The length of a strand's coordinates."""
        return self.structure[1].size if self.structure else self.count

    @cached_property
    def _level_scales(self) -> list[Node]:
        """Each column's row scale at one row of each level; most such scales follow the level."""
        rows = [column.row_scale for column in self.columns]
        return [graph.take(scale, self.first_rows) if scale.shape else scale for scale in rows]

    @cached_property
    def unscaled_effects(self) -> Node:
        """Columns by levels, before the row scales."""
        loadings = [[c.loadings.get(s, 0.0) for s in self.strands] for c in self.columns]
        strands = by_level.matrix([[strand.by_level] for strand in self.strands])
        return graph.reshape(by_level.product(by_level.matrix(loadings), strands), -1, self.count)

    @cached_property
    def effects(self) -> Node:
        """Columns by levels."""
        scales = graph.reshape(graph.stack(self._level_scales), len(self.columns), -1)
        return self.unscaled_effects * scales

    @cached_property
    def loadings(self) -> Node:
        """Columns by strands by levels. Under a structure, the mean over the levels."""
        scaled = zip(self.columns, self._level_scales, strict=True)
        loadings = by_level.matrix(
            [[c.loadings.get(s, 0.0) * scale for s in self.strands] for c, scale in scaled]
        )
        if self.structure and loadings.shape[2] > 1:
            return graph.reshape(graph.fold("mean", loadings), *loadings.shape[:2], 1)
        return loadings

    @cached_property
    def structure_variables(self) -> list[Node]:
        """The other latents that the structure depends on, such as a spatial range."""
        if not self.structure:
            return []
        nodes = graph.ordered(coefficients(*self.structure))
        return [node for node in nodes if node.op == "variable"]

    @cached_property
    def _lanes(self) -> tuple[int, Node]:
        """A gather's gradient stalls on runs of one index, so such rows take turns among copies."""
        rows = len(self.levels)
        runs = int(np.count_nonzero(np.diff(self.levels)))
        lanes = _LANES if rows >= max(_MANY_ROWS, 2 * _LANES * runs) else 1
        return lanes, graph.lift(self.levels + self.count * (np.arange(rows) % lanes))

    def by_row(self, effect: Node) -> Node:
        lanes, index = self._lanes
        return graph.take(graph.reshape(graph.broadcast(effect, (lanes, self.count)), -1), index)

    def by_level(self, index: np.ndarray) -> np.ndarray | None:
        """An index of the rows as an index of the levels, if the level decides it."""
        index = np.broadcast_to(index, self.levels.shape)
        found = index[self.first_rows]
        return found if np.array_equal(found[self.levels], index) else None

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """Rows over the levels, as columns over the entries of the structure's image."""
        result = np.zeros((self.strands[0].source.size, len(rows)))
        result[self.strands[0].elements] = rows.T
        return result

    def sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.levels, np.broadcast_to(values, self.levels.shape), self.count)


@dataclass(frozen=True)
class Predictor:
    offset: Node
    columns: np.ndarray  # the coefficients that it uses
    matrix: np.ndarray  # those by rows


@dataclass(frozen=True)
class Design:
    rows: int
    fixed: tuple[Node, ...]  # the sites whose entries, in order, are the coefficients
    predictors: tuple[Predictor, ...]
    blocks: tuple[Block, ...]

    @property
    def width(self) -> int:
        return sum(site.size for site in self.fixed)

    @property
    def beta(self) -> Node:
        flat = [graph.reshape(site, -1) for site in self.fixed]
        return graph.concatenate(flat) if flat else graph.lift(np.zeros(0))

    def node(self, number: int) -> Node:
        """A predictor, with one matrix product and one gather for each effect."""
        predictor = self.predictors[number]
        parts = [predictor.offset]
        if len(predictor.columns):
            parts.append(graph.take(self.beta, predictor.columns) @ predictor.matrix)
        for block in self.blocks:
            for k, column in enumerate(block.columns):
                if column.predictor == number:
                    effect = block.by_row(graph.pick(block.unscaled_effects, k))
                    parts.append(effect * column.weight * column.row_scale)
        return graph.broadcast(graph.add_all(parts), (self.rows,))


def split_columns(node: Node, terms: Terms, rows: int) -> list[tuple[Node, Terms]]:
    """An array over the rows as its vectors, each with the terms that have weight in it."""
    if node.ndim == 1:
        return [(node, tuple(term.mapped(squeezed) for term in terms))]
    axis = 1 - node.shape.index(rows)

    def vector(k: int) -> Terms:
        def column(array: np.ndarray) -> np.ndarray:
            return squeezed(
                np.broadcast_to(array, node.shape).take(k, axis) if array.ndim else array
            )

        return tuple(term.mapped(column) for term in terms if column(term.weight).any())

    return [(graph.pick(node, k, axis), vector(k)) for k in range(node.shape[axis])]


def build_design(vectors: list[tuple[Node, Terms]], rows: int) -> Design:
    by_site: dict[Node, list[Term]] = {}
    for _, terms in vectors:
        for term in terms:
            by_site.setdefault(term.site, []).append(term)
    fixed = tuple(site for site, terms in by_site.items() if all(map(_is_fixed, terms)))
    starts = dict(zip(fixed, np.cumsum([0, *(site.size for site in fixed)]), strict=False))
    if sum(site.size for site in fixed) > MOST_FIXED:
        raise NotLinear(frozenset(site.detail for site in fixed), "there are too many coefficients")
    names = frozenset().union(*(site.variables for site in by_site))
    zeros = {site: graph.lift(np.zeros(site.shape)) for site in by_site}
    blocks: list[Block] = []
    predictors = []
    for number, (node, terms) in enumerate(vectors):
        offset = graph.substitute([node], zeros)[0]
        assert not offset.variables & names
        predictors.append(Predictor(offset, *_matrix(terms, starts, rows)))
        for term in terms:
            if term.site not in starts:
                _add_to_block(term, number, blocks, rows)
    _check_strands(blocks)
    return Design(rows, fixed, tuple(predictors), tuple(blocks))


def _is_fixed(term: Term) -> bool:
    direct = term.source.node is term.site and not term.source.index.ndim
    short = term.site.size <= LONGEST_FIXED and not coefficients(term.source.node, term.site)
    return not term.scales and (direct or short)


def _matrix(terms: Terms, starts: Mapping[Node, int], rows: int) -> tuple[np.ndarray, np.ndarray]:
    parts: dict[int, list[tuple[np.ndarray, np.ndarray | float]]] = {}
    for term in terms:
        if term.site not in starts:
            continue
        index, start = term.source.index, starts[term.site]
        if term.source.node is term.site and not index.ndim:
            parts.setdefault(start + int(index), []).append((term.weight, 1.0))
            continue
        images = LinearMap(term.source.node, term.site, {}).forward(np.eye(term.site.size))
        for element, image in enumerate(images.T):
            parts.setdefault(start + element, []).append((term.weight, image[index]))
    columns = np.array(sorted(parts), int)
    matrix = np.zeros((len(columns), rows))
    for row, column in zip(matrix, columns, strict=True):
        for weight, image in parts[column]:
            row += weight * image
    return columns, matrix


def _add_to_block(term: Term, predictor: int, blocks: list[Block], rows: int) -> None:
    block, strand = _place(term, blocks, rows)
    indexed = [
        (scale, block.by_level(scale.index) if scale.index.ndim else scale.index)
        for scale in term.scales
    ]
    loading = _product([scale.at(index) for scale, index in indexed if index is not None])
    row_scale = _product([scale.at(scale.index) for scale, index in indexed if index is None])
    weight = term.weight
    if not weight.ndim:
        loading, weight = loading * weight, np.array(1.0)
    for column in block.columns:
        same = column.predictor == predictor and column.row_scale is row_scale
        if same and np.array_equal(column.weight, weight):
            break
    else:
        block.columns.append(column := Column(predictor, weight, row_scale))
    column.loadings[strand] = column.loadings.get(strand, graph.lift(0.0)) + loading


def _product(factors: list[Node]) -> Node:
    return reduce(Node.__mul__, factors, graph.lift(1.0))


def _place(term: Term, blocks: list[Block], rows: int) -> tuple[Block, Strand]:
    source, structure = term.source, None
    if source.node is not term.site:
        stand_in = graph.variable("a strand", term.site.shape)
        structure = graph.substitute([source.node], {term.site: stand_in})[0], stand_in
    for block in blocks:
        elements = block.by_level(source.index) if block.structure == structure else None
        if elements is None or np.bincount(elements).max() > 1:
            continue
        if not structure or np.array_equal(elements, block.strands[0].elements):
            break
    else:
        block, elements = _new_block(source, structure, rows)
        blocks.append(block)
    for strand in block.strands:
        if strand.source is source.node and np.array_equal(strand.elements, elements):
            return block, strand
    block.strands.append(Strand(term.site, source.node, elements))
    return block, block.strands[-1]


def _new_block(
    source: Gathered, structure: tuple[Node, Node] | None, rows: int
) -> tuple[Block, np.ndarray]:
    index = np.broadcast_to(source.index, rows)
    some_row = np.full(source.node.size, -1)
    some_row[index] = np.arange(rows)
    used = some_row >= 0
    return Block((used.cumsum() - 1)[index], some_row[used], structure), np.flatnonzero(used)


def _check_strands(blocks: list[Block]) -> None:
    """Each entry of a site belongs to at most one strand."""
    claims: dict[Node, np.ndarray] = {}
    for block in blocks:
        if max(len(block.strands), len(block.columns)) > MOST_STRANDS:
            sites = frozenset(strand.site.detail for strand in block.strands)
            raise NotLinear(sites, f"its group has over {MOST_STRANDS} effects")
        for strand in block.strands:
            claimed = claims.setdefault(strand.site, np.zeros(strand.site.size, int))
            claimed[slice(None) if block.structure else strand.elements] += 1
            if claimed.max() > 1:
                raise NotLinear(strand.site.variables, "it is gathered to the rows in two ways")
