"""The layout of a .nc file, format 1: ArviZ's groups, and the table that the fit was made from.

QVR names hold no full stop, so one can mark what NetCDF needs told apart: `draw.value` is a name
called `draw`, `g.level` an object that shares a name with a value, and `K.2` a second axis over K.
Only numbers, text and JSON are stored; nothing read from a file is run.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from qvrc import files
from qvrc.errors import QvrcError
from qvrc.posterior import netcdf
from qvrc.posterior.netcdf import Group, Variable

if TYPE_CHECKING:
    from qvrc.data.binding import Bound
    from qvrc.data.table import Table
    from qvrc.posterior.fit import Fit

FORMAT = 1
_SAMPLES = ("chain", "draw")
_NEEDED = ("posterior", "sample_stats", "observed_data", "constant_data", "table", "matrices")
_SAVED = ("log_likelihood", "posterior_predictive")
_SETTINGS = ("method", "prior_only", "max_tree_depth", "seed")

Matrices = dict[Any, tuple[list[str], np.ndarray]]  # by digest


@dataclass(frozen=True)
class Data:
    """What a program was fitted to."""

    inputs: dict[str, np.ndarray]  # host data, the observed names included
    sizes: dict[str, int]
    observed: tuple[str, ...]
    supplied: tuple[str, ...]  # the inputs that did not come from the table
    row_numbers: np.ndarray  # in the user's table, from 1, before any were dropped
    columns: dict[str, dict[str, Any]]  # the fields of a StoredColumn, for each column used
    matrices: Matrices

    @classmethod
    def from_bound(
        cls, bound: Bound, observed: Collection[str], supplied: Collection[str], matrices: Matrices
    ) -> Data:
        table = bound.table
        return cls(
            {name: np.asarray(values) for name, values in bound.inputs.items()},
            {name: int(size) for name, size in bound.sizes.items()},
            tuple(observed),
            tuple(supplied),
            table.source_rows(np.arange(table.n_rows)) + 1,
            {name: vars(column) for name, column in table.to_arrays(bound.columns).items()},
            matrices,
        )

    def table(self) -> Table:
        from qvrc.data.table import StoredColumn, Table

        stored = {name: StoredColumn(**fields) for name, fields in self.columns.items()}
        return Table.from_arrays(stored, "the fitted table")


def groups(fit: Fit) -> dict[str, Group]:
    """A fit as NetCDF groups."""
    data = fit.data
    layout = {"sizes": data.sizes, "supplied": data.supplied, "recipe": fit.recipe_lines}
    root = {"qvrc_format": FORMAT, "program": fit.qvr_source, "qvrc_layout": json.dumps(layout)}
    about = {key: _attribute(value) for key, value in fit.attributes.items() if value is not None}
    about |= {"inference_library": "qvrc", "approximate": int(fit.approximate)}
    constants = {name: v for name, v in data.inputs.items() if name not in data.observed}
    return {
        "/": Group(attributes=about | root),
        "posterior": _group(fit, fit.values, _SAMPLES, about),
        "sample_stats": Group(
            {name: Variable(_SAMPLES, values) for name, values in fit.stats.items()},
            _sample_labels(fit),
        ),
        "observed_data": _group(fit, {name: data.inputs[name] for name in data.observed}),
        "constant_data": _group(fit, constants),
        **{name: _group(fit, values, _SAMPLES) for name, values in fit.saved.items()},
        "table": _table_group(data),
        **({"matrices": _matrix_group(data.matrices)} if data.matrices else {}),
    }


def read_fit(path: files.PathLike) -> dict[str, Any]:
    """The fields of a Fit."""
    origin = files.origin(path)
    try:
        with netcdf.opened(path) as file:
            attributes = netcdf.read_attributes(file)
            _check_format(attributes.pop("qvrc_format", None), origin)
            return _fields(attributes, netcdf.read(file, (*_NEEDED, *_SAVED)))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise QvrcError(f"cannot read {origin}: {(error.strerror or '').lower()}") from None
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        message = f"{origin} is not a whole NetCDF file from `qvrc fit`"
        raise QvrcError(message, hint="name the .nc file of a fit, or fit again") from error


def _check_format(version: object, origin: str) -> None:
    if not isinstance(version, int):
        raise QvrcError(f"{origin} was not written by `qvrc fit`")
    if version > FORMAT:
        message = f"{origin} has format {version}, and this qvrc reads format {FORMAT}"
        raise QvrcError(message, hint="upgrade qvrc")


def _attribute(value: Any) -> Any:
    """NetCDF has numbers and text."""
    if isinstance(value, bool | np.bool_):
        return int(value)
    return value if isinstance(value, str | int | float | np.number) else json.dumps(value)


def _sample_labels(fit: Fit) -> dict[str, np.ndarray]:
    return {dim: np.arange(size) for dim, size in zip(_SAMPLES, fit.shape, strict=True)}


def _group(
    fit: Fit,
    arrays: Mapping[str, np.ndarray],
    leading: tuple[str, ...] = (),
    attributes: Mapping[str, Any] | None = None,
) -> Group:
    variables, labels = {}, _sample_labels(fit)
    taken = {*fit.axes, *arrays, *_SAMPLES}
    sizes: dict[str, int] = {}
    for name, values in arrays.items():
        shape = values.shape[len(leading) :]
        axes = fit.axes.get(name, ())
        dims: list[str] = []
        for position, size in enumerate(shape):
            axis = axes[position] if len(axes) == len(shape) else None
            dim = _dimension(axis, taken, dims)
            if dim is None or sizes.setdefault(dim, size) != size:
                dim = f"{name}.axis{position}"
            elif levels := fit.axis_labels(axis, size):
                labels[dim] = np.array(levels, object)
            dims.append(dim)
        stored = f"{name}.value" if name in _SAMPLES else name
        variables[stored] = Variable((*leading, *dims), values)
    return Group(variables, labels, attributes or {})


def _dimension(axis: str | None, taken: Collection[str], earlier: list[str]) -> str | None:
    if axis is None:
        return None
    dim = f"{axis}.level" if axis in taken else axis
    return f"{axis}.{len(earlier) + 1}" if dim in earlier else dim


def _table_group(data: Data) -> Group:
    """Columns are numbered, since their names may be any text."""
    variables = {"row": Variable(("position",), data.row_numbers)}
    described = []
    for number, (name, fields) in enumerate(data.columns.items()):
        variables[f"column{number}"] = Variable(("position",), fields["values"])
        described.append({"name": name} | {k: v for k, v in fields.items() if k != "values"})
    return Group(variables, attributes={"columns": json.dumps(described)})


def _matrix_group(matrices: Matrices) -> Group:
    variables = {
        f"matrix{n}": Variable((f"rows{n}", f"columns{n}"), values)
        for n, (_, values) in enumerate(matrices.values())
    }
    described = [{"name": name, "labels": list(labels)} for name, (labels, _) in matrices.items()]
    return Group(variables, attributes={"matrices": json.dumps(described)})


def _fields(attributes: dict[str, Any], found: Mapping[str, Group]) -> dict[str, Any]:
    layout = json.loads(attributes.pop("qvrc_layout"))
    if not all(key in attributes for key in _SETTINGS) or not found["posterior"].variables:
        raise ValueError("a part is missing")
    axes = {}
    levels: dict[str, tuple[str, ...]] = {}
    for group in (found["posterior"], found["observed_data"], found["constant_data"]):
        for name, (dims, _) in group.variables.items():
            axes[_name(name)] = tuple(_object(dim) for dim in dims if dim not in _SAMPLES)
        levels |= {_stem(dim): tuple(v) for dim, v in group.labels.items() if dim not in _SAMPLES}
    observed = _arrays(found["observed_data"])
    data = Data(
        _arrays(found["constant_data"]) | observed,
        layout["sizes"],
        tuple(observed),
        tuple(layout["supplied"]),
        found["table"].variables["row"].values,
        _columns(found["table"]),
        _matrices(found["matrices"]) if "matrices" in found else {},
    )
    return {
        "qvr_source": str(attributes.pop("program")),
        "values": _arrays(found["posterior"]),
        "stats": _arrays(found["sample_stats"]),
        "attributes": attributes,
        "axes": axes,
        "levels": levels,
        "data": data,
        "recipe_lines": tuple(map(str, layout["recipe"])),
        "saved": {name: _arrays(found[name]) for name in _SAVED if name in found},
    }


def _name(stored: str) -> str:
    return _stem(stored) if _stem(stored) in _SAMPLES else stored


def _stem(name: str) -> str:
    return name.partition(".")[0]


def _object(dim: str) -> str | None:
    return None if ".axis" in dim else _stem(dim)


def _arrays(group: Group) -> dict[str, np.ndarray]:
    return {_name(name): variable.values for name, variable in group.variables.items()}


def _columns(group: Group) -> dict[str, dict[str, Any]]:
    return {
        column["name"]: {
            "kind": column["kind"],
            "values": group.variables[f"column{number}"].values,
            "labels": None if column["labels"] is None else tuple(column["labels"]),
            "ordered": column["ordered"],
        }
        for number, column in enumerate(json.loads(group.attributes["columns"]))
    }


def _matrices(group: Group) -> Matrices:
    return {
        matrix["name"]: (matrix["labels"], group.variables[f"matrix{n}"].values)
        for n, matrix in enumerate(json.loads(group.attributes["matrices"]))
    }
