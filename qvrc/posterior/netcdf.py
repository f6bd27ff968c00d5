"""Groups of labelled arrays, to and from NetCDF-4.

h5py writes the dimension scales that make an HDF5 file NetCDF: xarray would take longer to import
than a small model takes to fit.
"""

import io
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

# How NetCDF-4 marks a dimension that has no labels.
_UNLABELLED = "This is a netCDF dimension but not a netCDF variable."


class Variable(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray


@dataclass(frozen=True)
class Group:
    """`labels` may hold dimensions that no variable here has; those are not written."""

    variables: Mapping[str, Variable] = field(default_factory=dict)
    labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sizes(self) -> dict[str, int]:
        return {
            dim: size
            for dims, values in self.variables.values()
            for dim, size in zip(dims, values.shape, strict=True)
        }


class _Unfailing(io.FileIO):
    """Keeps a failure for later: HDF5 crashes the process after a write that fails."""

    failure: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(content)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


def write(path: Path, groups: Mapping[str, Group]) -> None:
    """Write groups keyed by their paths; "/" is the root."""
    with _Unfailing(path, "w+") as raw, h5py.File(raw, "w", track_order=True) as file:
        for name, group in groups.items():
            target = file if name == "/" else file.create_group(name, track_order=True)
            target.attrs.update({key: _storable(v) for key, v in group.attributes.items()})
            scales = {
                dim: _write_dimension(target, dim, size, group.labels.get(dim))
                for dim, size in group.sizes.items()
            }
            for variable, (dims, values) in group.variables.items():
                dataset = _write_array(target, variable, values)
                for axis, dim in enumerate(dims):
                    dataset.dims[axis].attach_scale(scales[dim])
    if raw.failure:
        raise raw.failure


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[h5py.File]:
    """A file, a pipe or `-`. Given a Python file, HDF5 follows no link to another."""
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as source:
        content = source if source.seekable() else io.BytesIO(source.read())
        with h5py.File(content, "r") as file:
            yield file


def read(file: h5py.File, names: Collection[str]) -> dict[str, Group]:
    """Read those of the named groups that the file has."""
    return {name: _read_group(file[name]) for name in names if name in file}


def to_datatree(groups: Mapping[str, Group]) -> Any:
    import xarray

    return xarray.DataTree.from_dict(
        {
            name: xarray.Dataset(
                {key: tuple(variable) for key, variable in group.variables.items()},
                {dim: group.labels[dim] for dim in group.sizes if dim in group.labels},
                group.attributes,
            )
            for name, group in groups.items()
        }
    )


def _write_dimension(
    group: h5py.Group, name: str, size: int, labels: np.ndarray | None
) -> h5py.Dataset:
    if labels is None:
        scale = group.create_dataset(name, (size,), "f4", track_order=True)
        scale.make_scale(f"{_UNLABELLED}{size:10}")
    else:
        scale = _write_array(group, name, labels)
        scale.make_scale(name)
    return scale


def _write_array(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind in "UOT":
        values = np.array([_storable(text) for text in values], h5py.string_dtype())
    logical = values.dtype == bool  # NetCDF has no such type; xarray reads this attribute
    dataset = group.create_dataset(
        name, data=values.astype("i1") if logical else values, track_order=True
    )
    if logical:
        dataset.attrs["dtype"] = "bool"
    return dataset


def _storable(value: Any) -> Any:
    """HDF5's text is UTF-8 that ends at the first NUL."""
    if not isinstance(value, str):
        return value
    return value.replace("\0", "\N{SYMBOL FOR NULL}").encode(errors="replace").decode()


def _read_group(group: h5py.Group) -> Group:
    variables, labels = {}, {}
    datasets = {name: item for name, item in group.items() if isinstance(item, h5py.Dataset)}
    for name, dataset in datasets.items():
        if not dataset.is_scale:
            dims = tuple(axis[0].name.rpartition("/")[2] for axis in dataset.dims)
            variables[name] = Variable(dims, _read_array(dataset))
        elif not dataset.attrs["NAME"].startswith(_UNLABELLED.encode()):
            labels[name] = _read_array(dataset)
    return Group(variables, labels, read_attributes(group))


def _read_array(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.external or dataset.is_virtual:
        raise ValueError("the values lie in another file")
    if h5py.check_string_dtype(dataset.dtype):
        return np.asarray(dataset.asstr()[()], object)
    return np.asarray(dataset[()], bool if dataset.attrs.get("dtype") == "bool" else None)


def read_attributes(group: h5py.Group) -> dict[str, Any]:
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in group.attrs.items()
        if not name.startswith("_")
    }
