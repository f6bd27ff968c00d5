"""Trees, pedigrees, maps and matrices: their stored form as host data, and at new levels.

A `Structure.stored` holds the relation (`kind`, `relation`) and the program's names for its parts:
`arrays` and `parameters` by role, and `fields`, the latent behind each field.
Stored programs rebuild their host data here, so its layout is part of format 1.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from qvrc.data.recipe import Recipe, Record, Structure
from qvrc.data.recipe_lines import damaged
from qvrc.data.structures.base import FieldDraws, Matrices, Relation
from qvrc.data.structures.matrix import Covariance, SamplingCovariance
from qvrc.data.structures.matrix_files import find_matrix, recent_matrix
from qvrc.data.structures.pedigree import Pedigree
from qvrc.data.structures.phylogeny import Phylogeny
from qvrc.data.structures.sites import Sites
from qvrc.errors import QvrcError

_RELATIONS: dict[str, type[Relation]] = {
    relation.kind: relation
    for relation in (Phylogeny, Pedigree, Sites, Covariance, SamplingCovariance)
}


class Stored(Record, frozen=True):
    kind: str
    relation: dict[str, Any]
    arrays: dict[str, str]
    fields: dict[str, str] = {}
    parameters: dict[str, str] = {}


def host_arrays(
    recipe: Recipe, matrices: Matrices, encoding: str | None = None
) -> dict[str, np.ndarray]:
    """The host data of every structure, for the levels that the program was emitted with."""
    if matrices and not _digests(recipe):
        raise QvrcError("--matrix is given, and the program has no matrix", hint="leave it out")
    matrices = {s["digest"]: find_matrix(s, matrices, encoding) for s in _digests(recipe)}
    named: dict[str, np.ndarray] = {}
    for structure in recipe.structures.values():
        stored, relation = _restore(structure, matrices)
        arrays = relation.arrays(recipe.groupings[structure.grouping].labels)
        if arrays.keys() != stored.arrays.keys():
            raise damaged(f"its {stored.kind} does not fit the program")
        named |= {name: arrays[role] for role, name in stored.arrays.items()}
    return named


def field_names(structure: Structure) -> tuple[list[str], list[str]]:
    """A structure's fields (lets over its grouping), and the latents that they depend on."""
    stored = _stored(structure)
    return list(stored.fields), [*stored.fields.values(), *stored.parameters.values()]


def extend_fields(
    structure: Structure,
    levels: Sequence[str],
    new: Sequence[str],
    draws: Mapping[str, np.ndarray],
    matrices: Matrices,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Each field at `levels` and then `new`, these drawn given their relatives or neighbours.

    `draws` has every name of `field_names`, with the draw as the first axis, and so has the result.
    To predict, take the fields' lets out of the program and pass these in their place.
    """
    stored, relation = _restore(structure, matrices)
    parameters = {role: np.asarray(draws[name]) for role, name in stored.parameters.items()}
    extended = {}
    for name, latent in stored.fields.items():
        known = FieldDraws(np.asarray(draws[latent]), np.asarray(draws[name]), parameters)
        added = relation.extend(levels, new, known, rng) if new else known.field[:, :0]
        extended[name] = np.concatenate([known.field, added], axis=1)
    return extended


def used_matrices(recipe: Recipe, matrices: Matrices) -> dict[str, tuple[list[str], np.ndarray]]:
    """The labels and entries of each matrix that a recipe knows by digest, for a fit to keep.

    The result serves as `matrices` in its turn.
    """
    found = [recent_matrix(s["digest"]) or find_matrix(s, matrices) for s in _digests(recipe)]
    return {matrix.digest: (matrix.labels, matrix.entries) for matrix in found}


def _digests(recipe: Recipe) -> list[dict[str, Any]]:
    relations = [_stored(structure).relation for structure in recipe.structures.values()]
    matrices = [stored for stored in relations if "digest" in stored]
    if not all(
        isinstance(s["digest"], str) and isinstance(s.get("name", 0), str | None) for s in matrices
    ):
        raise damaged("its matrix cannot be read")
    return matrices


def _stored(structure: Structure) -> Stored:
    try:
        return msgspec.convert(structure.stored, Stored)
    except msgspec.ValidationError as error:
        raise damaged(str(error)) from None


def _restore(structure: Structure, matrices: Matrices) -> tuple[Stored, Relation]:
    stored = _stored(structure)
    try:
        return stored, _RELATIONS[stored.kind].restored(stored.relation, matrices)
    except KeyError, IndexError, TypeError, ValueError:
        raise damaged(f"its {stored.kind} cannot be read") from None
