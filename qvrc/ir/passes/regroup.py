"""Find the mixed model inside a target, and compute its predictors in their normal form."""

from dataclasses import dataclass, replace

import numpy as np

from qvrc.errors import listing
from qvrc.ir import graph
from qvrc.ir.affine import NotLinear, find_predictors
from qvrc.ir.design import Design, build_design, split_columns
from qvrc.ir.graph import Node
from qvrc.ir.model import Site, density_parts
from qvrc.ir.target import Declined, Rewrite, Target
from qvrc.qvr.signatures import Support


@dataclass(frozen=True)
class GaussianRows:
    """A likelihood that is `weight` x log Normal(y | the one predictor, scale)."""

    position: int  # among the target's terms
    y: np.ndarray
    weight: np.ndarray
    scale: Node


@dataclass(frozen=True)
class Regrouped(Rewrite):
    """The sites of the design have location 0 and scale 1."""

    design: Design
    stand_ins: tuple[Node, ...]  # a variable for each predictor
    terms: tuple[Node, ...]  # the target's, in terms of those
    gaussian: GaussianRows | None


def regroup(target: Target) -> Regrouped | Declined:
    chosen = [name for name, site in target.latents.items() if _has_location_and_scale(site)]
    left_out: dict[str, str] = {}
    while target.rows and chosen:
        try:
            found = _regrouped(_standardised(target, chosen), frozenset(chosen), target.rows)
        except NotLinear as obstacle:
            left_out |= dict.fromkeys(sorted(obstacle.sites), obstacle.reason)
            chosen = [name for name in chosen if name not in obstacle.sites]
        else:
            reasons = [f"; {name} stays as written, as {why}" for name, why in left_out.items()]
            return replace(found, explanation=found.explanation + "".join(reasons[:8]))
    return Declined("no latent enters the rows linearly")


def _has_location_and_scale(site: Site) -> bool:
    signature = site.signature
    return signature.support is Support.REAL and not signature.vectors and "loc" in site.arguments


def _standardised(target: Target, names: list[str]) -> Target:
    values: dict[Node, Node] = {}
    latents = dict(target.latents)
    for name in names:
        site = latents[name]
        loc, scale = graph.substitute([site.arguments["loc"], site.arguments["scale"]], values)
        values[site.value] = loc + scale * site.value
        standard = {"loc": graph.lift(0.0), "scale": graph.lift(1.0)}
        latents[name] = replace(site, arguments={**site.arguments, **standard})
    return replace(target, latents=latents).substitute(values)


def _regrouped(target: Target, sites: frozenset[str], rows: int) -> Regrouped:
    for site in target.latents.values():
        for argument in site.arguments.values():
            if used := argument.variables & sites:
                raise NotLinear(used, f"the prior of {site.name} depends on it")
    found = find_predictors(target.terms, sites, rows)
    split = {node: split_columns(node, terms, rows) for node, terms in found.items()}
    vectors = [vector for columns in split.values() for vector in columns]
    if unused := sites - {term.site.detail for _, terms in vectors for term in terms}:
        raise NotLinear(unused, "no row depends on it")
    design = build_design(vectors, rows)
    stand_ins = [graph.variable(f"predictor {k}", (rows,)) for k in range(len(vectors))]
    replacements, remaining = {}, iter(stand_ins)
    for node, columns in split.items():
        own = [next(remaining) for _ in columns]
        replacements[node] = (
            graph.stack(own, 1 - node.shape.index(rows)) if node.ndim > 1 else own[0]
        )
    terms = tuple(graph.substitute(target.terms, replacements))
    predictors = {stand_in: design.node(k) for k, stand_in in enumerate(stand_ins)}
    return Regrouped(
        replace(target, terms=tuple(graph.substitute(terms, predictors))),
        _describe(design),
        design,
        tuple(stand_ins),
        terms,
        _gaussian_rows(terms, stand_ins),
    )


def _describe(design: Design) -> str:
    groups = [
        listing(dict.fromkeys(strand.site.detail for strand in block.strands))
        + f" over {block.count:,} levels"
        + " with a structure" * bool(block.structure)
        for block in design.blocks
    ]
    product = f"{design.width} coefficient(s) in a matrix product"
    return "; ".join([f"{len(design.predictors)} predictor(s) with {product}", *groups])


def _gaussian_rows(terms: tuple[Node, ...], stand_ins: list[Node]) -> GaussianRows | None:
    name = stand_ins[0].detail
    positions = [position for position, term in enumerate(terms) if name in term.variables]
    if len(stand_ins) != 1 or len(positions) != 1:
        return None
    node, weight = terms[positions[0]], graph.lift(1.0)
    if node.op == "mul" and node.inputs[0].is_constant:
        weight, node = node.inputs
    if node.op != "density" or node.shape != stand_ins[0].shape or (weight.value < 0).any():
        return None
    distribution, y, arguments = density_parts(node)
    if distribution != "Normal" or not y.is_constant or arguments["loc"] is not stand_ins[0]:
        return None
    if name in arguments["scale"].variables:
        return None
    weights = np.broadcast_to(weight.value, y.shape)
    return GaussianRows(positions[0], y.value, weights, arguments["scale"])
