"""How each kind of structure is written in QVR."""

import math

from qvrc.compiler.markers.field import Field, FieldParameter
from qvrc.data.structures.sites import ANGLE_POWER, Sites
from qvrc.qvr.tree import Binder, Expr, Factor, Let, Name, call, distribution


class TreeField(Field):
    explanation = (
        "Brownian motion, one latent an edge. A tour of the tree adds each edge's step on the way",
        "down and takes it off on the way back, so its running sum at a tip is that tip's value.",
    )

    def prepare(self) -> None:
        self.latent_object = self.declare("edge", len(self.arrays["tour_edge"]) // 2)

    def lets(self, latent: Name, name: str) -> list[Let]:
        walk = Name(self.fresh(f"{name}_walk"))
        steps = self.host["tour_weight"] * latent.at(self.host["tour_edge"])
        return [
            Let(walk.name, call("cumsum", steps)),
            self.per_level(name, self.picked(walk, "tour_tip")),
        ]


class PedigreeField(Field):
    explanation = (
        "A breeding value is the mean of the parents' plus a Mendelian deviation. Tier 0 is the",
        "individuals with data, tier 1 their parents, tier 2 the parents of those, and so on.",
    )

    def prepare(self) -> None:
        tiers = [array for role, array in self.arrays.items() if role.startswith("member_")]
        self.depth = len(tiers)
        self.latent_object = self.declare("pedigree", 1 + max(int(tier.max()) for tier in tiers))

    def lets(self, latent: Name, name: str) -> list[Let]:
        lets: list[Let] = []
        stem = name if self.applied else self.group
        for tier in reversed(range(self.depth)):
            value = self.host[f"mendelian_sd_{tier}"] * latent.at(self.host[f"member_{tier}"])
            if lets:
                parents = Name(lets[-1].name)
                dam, sire = (parents.at(self.host[f"{side}_{tier}"]) for side in ("dam", "sire"))
                value += 0.5 * (dam + sire)
            lets.append(Let(self.fresh(f"{stem}_tier_{tier}"), value))
        return [*lets, self.per_level(name, Name(lets[-1].name).at(self.level))]


class MatrixField(Field):
    explanation: tuple[str, ...] = ("The Cholesky factor of the covariance correlates the levels.",)

    def lets(self, latent: Name, name: str) -> list[Let]:
        if "cholesky" in self.host:
            return [self.per_level(name, self.product("cholesky", latent))]
        running = Name(self.fresh(f"{name}_running"))
        products = self.host["cholesky_entry"] * latent.at(self.host["cholesky_column"])
        row = self.picked(running, "row_end") - self.picked(running, "row_start")
        return [Let(running.name, call("cumsum", products)), self.per_level(name, row)]


class SamplingField(MatrixField):
    explanation = ("Sampling errors are the sum of this correlated part and an independent one.",)


class SpatialField(MatrixField):
    relation: Sites
    explanation = ("The Cholesky factor of exp(-distance / range) correlates the sites.",)

    def prepare(self) -> None:
        if self.relation.range is not None:
            return
        median, centre = self.relation.scales(self.levels)
        prior = distribution("LogNormal", loc=round(math.log(median / 3), 1) + 0.0, scale=1.0)
        distance = FieldParameter(self.fresh(f"range_{self.group}"), prior, f"range({self.label})")
        self.parameters["range"] = distance
        terms, orders = self.arrays["series"].shape
        self.term = Binder(self.fresh("term"), self.declare("term", terms))
        order = Binder(self.fresh("order"), self.declare("order", orders))
        angle, cosines, self.weights = (
            Name(self.fresh(f"{self.group}_{part}")) for part in ("angle", "cosines", "weights")
        )
        series = self.host["series"].at(Name(self.term.name))
        self.steps = [
            Let(
                angle.name,
                2.0 * call("atan", call("pow", centre / Name(distance.name), ANGLE_POWER)),
                comments=("# The range weights fixed vectors that sum to the kernel's factor.",),
            ),
            Let(
                cosines.name, Factor((order,), call("cos", call("real", Name(order.name)) * angle))
            ),
            Let(self.weights.name, Factor((self.term,), call("sum", series * cosines))),
        ]

    def lets(self, latent: Name, name: str) -> list[Let]:
        if not self.parameters:
            return super().lets(latent, name)
        term, weighted = Name(self.term.name), Name(self.fresh(f"{name}_terms"))
        site: Expr = call("int", self.host["basis_site"].at(term))
        return [
            Let(weighted.name, Factor((self.term,), self.weights.at(term) * latent.at(site))),
            self.per_level(name, self.product("basis", weighted)),
        ]
