"""Each kind of host vector that a recipe describes, computed from a frame."""

from collections.abc import Callable

import numpy as np

from qvrc.data.binding_frame import Frame, unknown_levels
from qvrc.data.recipe import External, Grouping, Product, Response
from qvrc.errors import QvrcError, listing
from qvrc.qvr.signatures import Support


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values)) & (values < 2.0**53)


_INSIDE: dict[Support, Callable[[np.ndarray], np.ndarray]] = {
    Support.POSITIVE: lambda values: values > 0,
    Support.NONNEGATIVE: lambda values: values >= 0,
    Support.UNIT: lambda values: (values > 0) & (values < 1),
    Support.PROBABILITY: lambda values: (values >= 0) & (values <= 1),
    Support.BINARY: lambda values: (values == 0) | (values == 1),
    **dict.fromkeys((Support.COUNT, Support.TRIALS, Support.CATEGORY), _is_count),
}
_WAYS_OUT = {
    Support.UNIT: "the family zero_one_inflated_beta takes 0 and 1 too",
    Support.BINARY: "write factor(...) around two other labels, or use binomial for counts",
    Support.TRIALS: "write cbind(successes, failures), or y | trials(n)",
}


def inside(support: Support, values: np.ndarray) -> np.ndarray:
    return _INSIDE.get(support, np.isfinite)(values)


def _require(
    frame: Frame, variable: str, values: np.ndarray, fine: np.ndarray, must: str, hint: str | None
) -> np.ndarray:
    if (bad := ~fine & frame.counted).any():
        shown = listing([f"{value:.15g}" for value in values[bad][:3]])
        message = f"{variable} must be {must}, but is {shown} in {frame.table.place(bad)}"
        raise frame.error(variable, message, hint)
    return frame.filled(values, ~fine)


def product_vector(frame: Frame, product: Product) -> np.ndarray:
    """One entry for each row."""
    if not product.support or not product.parts:
        return frame.product(product.parts)
    support, variable = Support[product.support], product.parts[0].variable
    values = frame.vector(variable)
    values = _require(frame, variable, values, inside(support, values), support.value, None)
    return values.astype(np.int64) if support.discrete else values


def response_vector(frame: Frame, response: Response, trials: np.ndarray | None) -> np.ndarray:
    variable, support = response.variable, Support[response.support]
    if response.labels:
        frame.levels[variable] = response.labels
        return frame.factor(variable).codes.astype(np.int64)
    values = frame.vector(variable)
    least, most = response.least, response.most if trials is None else trials
    must = (Support.COUNT if support is Support.TRIALS else support).value
    hint = _WAYS_OUT.get(support, "correct the table, or choose another --family")
    values = _require(frame, variable, values, inside(support, values), must, hint)
    if least is not None:
        hint = "add hu ~ 1 to model the zeros"
        values = _require(frame, variable, values, values >= least, f"{least} or more", hint)
    if most is not None:
        _require(frame, variable, values, values <= most, "at most the number of trials", hint)
        values = np.minimum(values, most)
    return values.astype(np.int64) if support.discrete else values


def placeholder(response: Response, n_rows: int) -> np.ndarray:
    """A stand-in for a response that is yet to be predicted."""
    if Support[response.support].discrete:
        return np.full(n_rows, response.least or 0)
    return np.full(n_rows, 0.5)


def group_index(
    frame: Frame, grouping: Grouping, grow: bool = False
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Each row's element, and the elements: the grouping's own, then new ones if it may `grow`.

    A row of a large factor that has no element gets -1.
    """
    codes, found = frame.cells(grouping.variables)
    keys = grouping.keys
    position = {key: at for at, key in enumerate(keys)}
    new = [] if grouping.present else [key for key in found if key not in position]
    if new and not grow:
        labels = [":".join(key) for key in new]
        raise unknown_levels(grouping.label, labels, grouping.labels, frame.table)
    position |= {key: len(keys) + at for at, key in enumerate(new)}
    return np.array([position.get(key, -1) for key in found], np.int64)[codes], keys + new


def per_level(
    frame: Frame, product: Product, group: str, index: np.ndarray, labels: list[str]
) -> np.ndarray:
    """One entry for each level of a group, within which the product must be constant."""
    values, result = frame.product(product.parts), np.zeros(len(labels))
    result[index] = values
    index, values = frame.of_counted(index), frame.of_counted(values)
    result[index] = values
    if (varies := ~np.isclose(result[index], values, rtol=1e-9, atol=0)).any():
        name = ":".join(part.variable for part in product.parts)
        level = labels[index[np.argmax(varies)]]
        message = f"{name} varies within level '{level}' of {group}, so it cannot predict its SD"
        raise frame.error(product.parts[0].variable, message, "use one value for each level")
    return result


def external_values(external: External, values: np.ndarray, n_rows: int) -> np.ndarray:
    """An external predictor as (N,), or as (N, K - 1) logits. It may be a traced JAX array."""
    width, shape = external.width, tuple(values.shape)
    if width is None and shape in ((n_rows,), (n_rows, 1)):
        return values.reshape(n_rows)
    if width is not None and (shape == (n_rows, width) or (width, shape) == (1, (n_rows,))):
        return values.reshape(n_rows, width)
    if width is not None and shape == (n_rows, width + 1):
        return values[:, 1:] - values[:, :1]
    shapes = [(n_rows,), (n_rows, 1)] if width is None else [(n_rows, width), (n_rows, width + 1)]
    hint = f"give it the shape {shapes[0]} or {shapes[1]}"
    raise QvrcError(f"the predictor '{external.name}' has the shape {shape}", hint=hint)
