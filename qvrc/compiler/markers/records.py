"""The markers, one record each, and the structures that their keywords name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qvrc.compiler.markers import lowering
from qvrc.compiler.markers.field import Field
from qvrc.data.structures.base import Relation
from qvrc.data.structures.labelled import read_pedigree, read_sites
from qvrc.data.structures.matrix import Covariance, SamplingCovariance
from qvrc.data.structures.matrix_files import read_matrix


@dataclass(frozen=True)
class Request:
    """A structure to read. `name` is its name in the formula, and `group` the data's column."""

    source: Any
    name: str | None
    group: str
    settings: dict[str, float]
    encoding: str | None


@dataclass(frozen=True)
class Input:
    """A kind of structure, and the model option that supplies it."""

    option: str
    read: Callable[[Request], Relation]
    field: type[Field]


@dataclass(frozen=True)
class Marker:
    """`inputs` are by keyword. With no keyword, the first whose option is set is used."""

    inputs: dict[str, Input]
    settings: tuple[str, ...] = ()  # keywords that take a positive number
    wraps_bar: bool = True


def _tree(request: Request) -> Relation:
    from qvrc.data.structures.tree_files import read_tree

    return read_tree(request.source, request.encoding)


def _matrix(kind: type[Covariance], field: type[Field], precision: bool = False) -> Input:
    return Input(
        "matrix", lambda r: kind(read_matrix(r.source, r.encoding), r.name, precision), field
    )


_TREE = Input("tree", _tree, lowering.TreeField)
_PEDIGREE = Input(
    "pedigree", lambda r: read_pedigree(r.source, r.group, r.encoding), lowering.PedigreeField
)
_COORDS = Input(
    "coords",
    lambda r: read_sites(r.source, r.group, r.settings.get("range"), r.encoding),
    lowering.SpatialField,
)
_COVARIANCE = _matrix(Covariance, lowering.MatrixField)
_PRECISION = _matrix(Covariance, lowering.MatrixField, precision=True)

RECORDS = {
    "phylo": Marker({"tree": _TREE}),
    "animal": Marker({"pedigree": _PEDIGREE, "A": _COVARIANCE, "Ainv": _PRECISION}),
    "relmat": Marker({"K": _COVARIANCE, "Q": _PRECISION}),
    "spatial": Marker({"coords": _COORDS}, settings=("range",)),
    "gr": Marker({"cov": _COVARIANCE}, wraps_bar=False),
    "meta_V": Marker({"V": _matrix(SamplingCovariance, lowering.SamplingField)}, wraps_bar=False),
}
