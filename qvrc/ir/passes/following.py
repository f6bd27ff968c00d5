"""The whitening of a structure that depends on positive latents, such as a spatial range.

The smooth patterns that the rows know best stay put as such a latent moves, while the directions
of the structure's own latent that make them turn. So their information is kept whole, as a few
rows; the rest is taken as diagonal; and both are polynomials in the latent.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np

from qvrc.ir import graph
from qvrc.ir.design import Block
from qvrc.ir.graph import Node, reshape
from qvrc.ir.linear_map import LinearMap
from qvrc.ir.passes.rotation import Rotation

_PATTERNS = 24  # over all the effects of a level
_SPAN = 3.0  # the polynomials are in tanh(change of the log / this), so they stay bounded
_KNOTS = np.array([-0.7, -0.35, 0.35, 0.7])
_POWERS = np.arange(1, len(_KNOTS) + 1)

Tables = dict[str, np.ndarray]


def fit_series(
    block: Block,
    rotation: Rotation,
    information: np.ndarray,
    reach: np.ndarray,
    slope: np.ndarray,
    variables: Sequence[Node],
    at: Mapping[Node, np.ndarray],
) -> Tables:
    """From sums by level. Every effect's information is taken as a multiple of the first's."""
    assert block.structure is not None
    structure, elements = block.structure, block.strands[0].elements
    root = np.sqrt(information[0, 0] + 1e-300)[:, None]
    tied, shares, _ = np.linalg.svd(reach[0].T / root, full_matrices=False)
    lost = 1 - np.sqrt(np.maximum(1 - shares**2, 0.0))

    def untied(columns: np.ndarray) -> np.ndarray:
        """`root * untied` is a square root of the information that the coefficients leave."""
        return np.asarray(columns - tied * lost @ (tied.T @ columns))

    def adjoint(operator: LinearMap, columns: np.ndarray) -> np.ndarray:
        return operator.adjoint(block.spread(columns.T))

    present, count = LinearMap(*structure, at), max(_PATTERNS // len(information), 4)
    patterns = np.random.default_rng(0).standard_normal((block.count, min(count, block.count)))
    for _ in range(4):
        image = present.forward(adjoint(present, root * untied(patterns)))[elements]
        patterns = np.linalg.qr(untied(root * image))[0]
    probes = rotation.probes[elements]
    probes = probes / (np.linalg.norm(probes, axis=1, keepdims=True) + 1e-300)
    rest = root * untied(probes - patterns @ (patterns.T @ probes))
    overall = information.sum(2) / (information[0, 0].sum() + 1e-300)
    pull = slope.T + root * untied(untied(root * at[block.effects].T)) @ overall

    def tables(values: Mapping[Node, np.ndarray]) -> list[np.ndarray]:
        operator = LinearMap(*structure, values)
        parts = [rest, pull, root * untied(patterns)]
        spread, *others = (rotation.inward(adjoint(operator, part).T) for part in parts)
        return [np.log(np.square(spread).sum(0) + 1e-12), *others]

    series = [[table] for table in tables(at)]
    for variable in variables:
        moved = [{**at, variable: at[variable] * np.exp(_SPAN * np.arctanh(k))} for k in _KNOTS]
        for terms, found in zip(series, zip(*map(tables, moved), strict=True), strict=True):
            changes = np.nan_to_num(np.array(found) - terms[0], posinf=0.0, neginf=0.0)
            terms += list(np.tensordot(np.linalg.inv(_KNOTS[:, None] ** _POWERS), changes, 1))
    values, vectors = np.linalg.eigh(overall)
    return dict(zip(("rest", "pull", "patterns"), map(np.array, series), strict=True)) | {
        "overall": overall,
        "mixing": (vectors * np.sqrt(np.maximum(values, 0.0))).T,
        "centres": np.log([at[variable] for variable in variables]),
    }


def series_tables(variables: Sequence[Node], setting: Callable[[str], Node]) -> list[Node]:
    """A link's tables, at the present values of the latents."""
    features = [graph.lift(1.0)]
    for k, variable in enumerate(variables):
        change = graph.log(variable) - graph.pick(setting("centres"), k)
        bounded = graph.apply("tanh", change / _SPAN)
        features += accumulate([bounded] * len(_POWERS), Node.__mul__)
    rest, pull, patterns = (
        reshape(graph.stack(features) @ reshape(series, len(features), -1), *series.shape[1:])
        for series in map(setting, ("rest", "pull", "patterns"))
    )
    effects, width = pull.shape
    information = reshape(setting("overall"), effects, effects, 1) * graph.apply("exp", rest)
    rows = reshape(setting("mixing"), effects, 1, effects, 1) * reshape(patterns, 1, -1, 1, width)
    return [information, reshape(pull, 1, effects, width), reshape(rows, -1, effects, width)]
