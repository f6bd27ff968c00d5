"""Sample linear latents through standard normal coordinates of their conditional Laplace law.

Given the other latents, the map is affine and its Jacobian is counted, so it is exact however
good the approximation. It centres each effect as far as its own data warrants.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qvrc.ir import by_level, graph
from qvrc.ir.design import Block, Design
from qvrc.ir.graph import Node, reshape
from qvrc.ir.kernels import LOG_ROOT_TWO_PI
from qvrc.ir.model import Site
from qvrc.ir.passes.elimination import Link, draw_nest, shifted
from qvrc.ir.passes.following import series_tables
from qvrc.ir.passes.gram import least_squares
from qvrc.ir.passes.laplace import Laplace, Settings, nests_of
from qvrc.ir.passes.regroup import Regrouped
from qvrc.ir.passes.rotation import can_rotate_fully
from qvrc.ir.target import Curvature, Declined, Rewrite, Target, Tuning
from qvrc.qvr.signatures import Support

_WORST_CONDITION = 1e8

Setting = Callable[[str], Node]
Strands = dict[Block, Node]  # strands by levels


@dataclass(frozen=True)
class Whitened(Rewrite):
    effects: tuple[Node, ...]  # the coordinates of the group effects
    inexact: str | None  # why they are not exactly standard normal and independent of the rest


def whiten(target: Target, found: Regrouped, precise: bool = True) -> Whitened:
    design = found.design
    laplace, settings, inexact = _approximation(target, found, precise)

    def setting(name: str) -> Node:
        return graph.variable(f"laplace {name}", settings[name].shape)

    def tune(curvature: Curvature, damping: float = 1.0) -> dict[Node, np.ndarray]:
        return {setting(name): value for name, value in laplace(curvature, damping).items()}

    strands, effects, jacobian = _draw_blocks(laplace, setting)
    values, unseen = _site_values(strands)
    coordinates = [*effects, *unseen]
    priors = [target.latents[site.detail].log_density for site in values]
    if design.width:
        coordinates.append(graph.variable("coefficients", (design.width,)))
        beta, log_scales = _draw_coefficients(laplace, setting, coordinates[-1])
        beta = graph.substitute([beta], values)[0]
        jacobian.append(log_scales)
        priors += _coefficient_priors([target.latents[s.detail] for s in design.fixed], beta)
        ends = np.cumsum([site.size for site in design.fixed]).tolist()
        for site, end in zip(design.fixed, ends, strict=True):
            values[site] = reshape(graph.cut(beta, end - site.size, end), *site.shape)
    tuning = None
    if inexact:
        name = {stand_in.detail for stand_in in found.stand_ins}
        likelihood = graph.add_all(graph.total(t) for t in found.terms if t.variables & name)
        predictors = {stand_in: design.node(k) for k, stand_in in enumerate(found.stand_ins)}
        height = (*target.terms, *priors)
        tuning = Tuning(
            predictors,
            likelihood / laplace.precision,
            height,
            laplace.watched,
            tune,
            tuple(coordinates),
            complete=len(laplace.nests) < 2 and not any(b.structure for b in design.blocks),
        )
    result = replace(
        target,
        latents={n: site for n, site in target.latents.items() if site.value not in values},
        terms=(*target.terms, *priors, *jacobian),
        coordinates=(*target.coordinates, *coordinates),
        settings={setting(name): value for name, value in settings.items()},
        tuning=tuning,
    )
    count = sum(node.size for node in coordinates)
    how = "approximate law, fitted during warm-up" if inexact else "exact law"
    explanation = f"{count:,} linear latents are centred and scaled by their conditional {how}"
    return Whitened(result.substitute(values), explanation, (*effects, *unseen), inexact)


def _approximation(
    target: Target, found: Regrouped, precise: bool
) -> tuple[Laplace, Settings, str | None]:
    design, problem = found.design, least_squares(found)
    inexact = problem.explanation if isinstance(problem, Declined) else _obstacle(target, design)
    if not precise:
        inexact = inexact or "the arithmetic is float32"
    if not inexact and not isinstance(problem, Declined):
        laplace = Laplace(design, 1.0 / graph.square(problem.scale), exact=True)
        slope, weights = (problem.weight * problem.y)[None], problem.weight[None, None]
        settings = laplace(replace(laplace.first_guess(), slope=slope, information=weights))
        values = settings["values"]
        if not len(values) or values.max() <= _WORST_CONDITION * values.min():
            return laplace, settings, None
        inexact = "the columns are nearly collinear"
    precision = graph.lift(1.0)
    if found.gaussian and not found.gaussian.scale.is_constant:
        precision = graph.fold("mean", reshape(1.0 / graph.square(found.gaussian.scale), -1))
    positive = (Support.POSITIVE, Support.NONNEGATIVE)
    scales = [s.value for s in target.latents.values() if s.signature.support in positive]
    laplace = Laplace(design, precision, False, 1e-9 if precise else 1e-4, scales)
    return laplace, laplace(laplace.first_guess()), inexact


def _obstacle(target: Target, design: Design) -> str | None:
    sites = [*design.fixed, *(strand.site for block in design.blocks for strand in block.strands)]
    if others := [s.detail for s in sites if target.latents[s.detail].distribution != "Normal"]:
        return f"the prior of {others[0]} is not Normal"
    if len(nests_of(design)) > 1:
        return "the groups are crossed"
    for block in design.blocks:
        if block.structure and not _is_diagonalisable(block):
            return "its structure is too large, has several effects, or depends on latents"
    return None


def _is_diagonalisable(block: Block) -> bool:
    one_scale = len(block.columns) == 1 and not any(
        n.shape for n in block.columns[0].loadings.values()
    )
    return (
        one_scale and not block.structure_variables and can_rotate_fully(block.count, block.width)
    )


def _draw_blocks(laplace: Laplace, setting: Setting) -> tuple[Strands, list[Node], list[Node]]:
    """Each block's strands; their coordinates; and the terms of the log Jacobian."""
    strands: Strands = {}
    coordinates, jacobian = [], []
    for nest in laplace.nests:
        gain = _gain(nest, laplace, setting)
        links = [_link(nest[i:], laplace, setting, gain) for i in range(len(nest))]
        if (shift := _shift(nest[-1], laplace, setting, strands)) is not None:
            links = shifted(links, shift)
        drawn, terms = draw_nest(links, gain)
        coordinates += [link.noise for link in links]
        jacobian += terms
        for block, values in zip(nest, drawn, strict=True):
            values = reshape(values, -1, block.width)
            if block.structure:
                y, t = (setting(f"{n} {laplace.number(block)}") for n in ("reflectors", "triangle"))
                values = values - values @ graph.transpose(y) @ graph.transpose(t) @ y
            strands[block] = values
    return strands, coordinates, jacobian


def _gain(nest: list[Block], laplace: Laplace, setting: Setting) -> Node:
    """The root of the factor by which the latents scale a nest's information."""
    factor = laplace.precision
    for overlap in laplace.finer(nest):
        name = laplace.overlaps.index(overlap)
        variance = laplace.precision * graph.fold("mean", overlap.variance) + 1e-30
        change = graph.log(variance) - setting(f"overlap centre {name}")
        factor = factor * graph.apply("exp", setting(f"overlap elasticity {name}") * change)
    return graph.sqrt(factor)


def _link(chain: list[Block], laplace: Laplace, setting: Setting, gain: Node) -> Link:
    block, number = chain[0], laplace.number(chain[0])
    noise = graph.variable(f"effects {number}", (1, len(block.strands), block.width))
    if variables := laplace.followed(block):
        tables = series_tables(variables, lambda name: setting(f"{name} {number}"))
        return Link(block.loadings * gain, tables, (), noise, sign=1.0)
    count = len(chain) + 1 + laplace.reaches(block)
    tables = [setting(f"table {number} {k}") for k in range(count)]
    if laplace.exact and laplace.reaches(block):  # integrate the coefficients at the present scale
        *_, pull, reach = tables
        deviation = graph.apply("rsqrt", setting("values") + 1.0 / laplace.precision)
        mean = reshape(graph.square(deviation) * setting("pull"), 1, -1, 1)
        tables[-2:] = pull - by_level.product(mean, reach), reach * reshape(deviation, -1, 1, 1)
    ancestors = tuple(later.levels[block.first_rows] for later in chain[1:])
    return Link(block.loadings * gain, tables, ancestors, noise)


def _shift(block: Block, laplace: Laplace, setting: Setting, drawn: Strands) -> Node | None:
    """How far the coarser effects that a block overlaps have moved from their means."""
    moves = [
        o.lifted(reshape(o.coarse.effects - setting(f"mean {laplace.number(o.coarse)}"), -1))
        for o in laplace.overlaps
        if o.fine is block
    ]
    if not moves:
        return None
    return graph.substitute([reshape(graph.add_all(moves), 1, 1, -1)], _site_values(drawn)[0])[0]


def _site_values(strands: Strands) -> tuple[dict[Node, Node], list[Node]]:
    """Each site from its strands, and the coordinates of the entries that no row depends on."""
    pieces: dict[Node, list[tuple[np.ndarray, Node]]] = {}
    for block, drawn in strands.items():
        for k, strand in enumerate(block.strands):
            elements = np.arange(block.width) if block.structure else strand.elements
            pieces.setdefault(strand.site, []).append((elements, graph.pick(drawn, k)))
    values, unseen = {}, []
    for site, parts in pieces.items():
        rest = np.setdiff1d(np.arange(site.size), np.concatenate([part[0] for part in parts]))
        if len(rest):
            unseen.append(graph.variable(f"{site.detail} unseen", rest.shape))
            parts.append((rest, unseen[-1]))
        order = np.argsort(np.concatenate([elements for elements, _ in parts]))
        joined = graph.concatenate([node for _, node in parts])
        values[site] = reshape(graph.take(joined, order), *site.shape)
    return values, unseen


def _draw_coefficients(laplace: Laplace, setting: Setting, noise: Node) -> tuple[Node, Node]:
    """The coefficients given the group effects, and the log Jacobian."""
    pull = setting("pull")
    for block in laplace.design.blocks:
        cross = setting(f"cross {laplace.number(block)}")
        pull = pull - reshape(cross, pull.size, -1) @ reshape(block.effects, -1)
    deviation = graph.apply("rsqrt", 1.0 + laplace.precision * setting("values"))
    rotated = deviation * (deviation * laplace.precision * pull + noise)
    return setting("vectors") @ rotated, graph.log(deviation)


def _coefficient_priors(sites: list[Site], beta: Node) -> list[Node]:
    """One term for all the Normal ones."""
    normal = np.repeat([s.distribution == "Normal" for s in sites], [s.value.size for s in sites])
    others = [site.log_density for site in sites if site.distribution != "Normal"]
    return [graph.lift(normal) * (-0.5 * graph.square(beta) - LOG_ROOT_TWO_PI), *others]


def integrate(whitened: Whitened) -> Rewrite | Declined:
    """Coordinates that are exactly standard normal, whatever the rest, need no sampling."""
    if whitened.inexact or not whitened.effects:
        return Declined(whitened.inexact or "there are no group effects")
    target = whitened.target
    zeros = {node: graph.lift(np.zeros(node.shape)) for node in whitened.effects}
    count = sum(node.size for node in whitened.effects)
    result = replace(
        target,
        terms=(*graph.substitute(target.terms, zeros), graph.lift(count * LOG_ROOT_TWO_PI)),
        coordinates=tuple(node for node in target.coordinates if node not in zeros),
        noise=whitened.effects,
    )
    if not result.coordinates and not result.latents:
        return Declined("nothing would be left to sample")
    return Rewrite(result, f"{count:,} Gaussian effects are integrated out and redrawn exactly")
