"""From the syntax tree to a checked model. Without data, this is `qvrc check`."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from qvrc.errors import SourceError, Span, did_you_mean, listing
from qvrc.ir import graph, supports
from qvrc.ir.expressions import UNKNOWN, Scope, Value, check_size, common_axes, describe
from qvrc.ir.graph import Node, Shape
from qvrc.ir.model import Model, Site
from qvrc.qvr import tree
from qvrc.qvr.names import free_names, step_expressions
from qvrc.qvr.signatures import DISTRIBUTIONS, RESERVED_OBJECTS, RESERVED_VALUES, Signature, Support


def elaborate(
    module: tree.Module,
    inputs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    free: Collection[str] = (),
) -> Model:
    """Check a program and build its graph.

    `inputs` is the host data; without it only what the text decides is checked, and the model
    cannot be evaluated. `sizes` overrides the declared objects. The inputs named in `free` give
    only their shapes, and become variables, whose values are passed along with the latents'.
    """
    state = _Elaboration(module, inputs, sizes or {}, free)
    for step in module.program.steps:
        state.add(step)
    state.check_ends()
    return Model(
        state.latents,
        state.observations,
        state.scores,
        {name: value.node for name, value in state.values.items()},
        state.likelihood_scores(),
        {name: state.name_axes(name, value) for name, value in state.values.items()},
        {name: state.values[name].node for name in free if name in state.values},
        lambda more: elaborate(module, inputs, sizes, {*free, *more}),
    )


class _Elaboration:
    def __init__(
        self,
        module: tree.Module,
        inputs: Mapping[str, Any] | None,
        sizes: Mapping[str, int],
        free: Collection[str],
    ) -> None:
        self.module, self.inputs, self.free = module, inputs, free
        self.sizes = {name: sizes.get(name, size) for name, size in _objects(module).items()}
        self.steps = _steps(module)
        self.values: dict[str, Value] = {}
        self.latents: dict[str, Site] = {}
        self.observations: dict[str, Site] = {}
        self.scores: dict[str, Node] = {}
        self.reads: dict[str, set[str]] = {}  # the host names under each value
        self.summed: dict[str, list[Value]] = {}  # what each value has reduced, through lets too

    def size(self, name: str, span: Span | None) -> int:
        if name not in self.sizes:
            hint = did_you_mean(name, self.sizes) or f"declare it: object {name} : FinSet 10"
            raise SourceError(f"unknown object '{name}'", span=span, hint=hint)
        return self.sizes[name]

    def lookup(self, use: tree.Name) -> Value:
        name = use.name
        if name in RESERVED_VALUES:
            raise SourceError(f"'{name}' is a reserved word", span=use.span, hint="write a number")
        if name not in self.values:
            if name in self.steps:
                hint = "move the step that binds it above this one"
                raise SourceError(f"'{name}' is used before it is bound", span=use.span, hint=hint)
            self.values[name] = self._host(name, use.span)
        return self.values[name]

    def _host(self, name: str, span: Span | None) -> Value:
        self.reads[name] = {name}
        if self.inputs is None:
            return UNKNOWN
        if name not in self.inputs:
            hint = did_you_mean(name, {*self.inputs, *self.steps} - {name})
            raise SourceError(f"no data was given for '{name}'", span=span, hint=hint)
        array = np.asarray(self.inputs[name])
        if name in self.free:
            return Value(graph.variable(name, array.shape), (None,) * array.ndim)
        if not np.isfinite(array).all():
            place = supports.where(~np.isfinite(array))
            raise SourceError(f"'{name}' is missing or infinite{place}", span=span)
        return Value(graph.lift(array), (None,) * array.ndim)

    def add(self, step: tree.Step) -> None:
        scope = Scope(self.lookup, self.values.__contains__, self.size)
        if isinstance(step, tree.Let):
            value = scope.lower(step.value)
        elif isinstance(step, tree.Score):
            value = scope.lower(step.value)
            if value.node.size > 1:
                message = f"a score is a scalar, and this is {describe(value.shape)}"
                raise SourceError(message, span=step.value.span, hint="add its terms with sum(...)")
            self.scores[step.name] = graph.reshape(value.node)
        else:
            value = self._site(step, scope)
        self.values[step.name] = value
        if isinstance(step, tree.Let | tree.Score):
            used = {use.name for expr in step_expressions(step) for use in free_names(expr)}
            self.reads[step.name] = set().union(*(self.reads.get(name, ()) for name in used))
            earlier = [value for name in used for value in self.summed.get(name, ())]
            self.summed[step.name] = list(dict.fromkeys(scope.summed + earlier))

    def _site(self, step: tree.Sample | tree.Observe, scope: Scope) -> Value:
        signature = _signature(step.distribution)
        given = _keywords(step.distribution, signature)
        arguments = {key: scope.lower(argument.value) for key, argument in given.items()}
        known = {key: value for key, value in arguments.items() if value is not UNKNOWN}
        batch = [_per_element(key, value, signature, given[key]) for key, value in known.items()]
        nodes = {key: value.node for key, value in known.items()}
        _check_together(signature, nodes, step.distribution.span)
        shape, axes = self._declared(step)
        if not axes:
            shape, axes = common_axes(batch, step.span)
        if isinstance(step, tree.Observe):
            value = self._observed(step, shape, axes, signature, nodes)
        else:
            value = _latent(step, shape, axes, signature)
        own = value.shape[:-2] if signature.support is Support.CHOLESKY else value.shape
        for key, argument in zip(known, batch, strict=True):
            if not _fits(argument.shape, own):
                message = f"'{key}' is {describe(argument.shape)}, but '{step.name}' is"
                raise SourceError(f"{message} {describe(own)}", span=given[key].span)
        site = Site(
            step.name,
            value.node,
            self.name_axes(step.name, value),
            signature.name,
            nodes,
            step.span,
        )
        (self.observations if isinstance(step, tree.Observe) else self.latents)[step.name] = site
        return value if step.objects or len(known) == len(arguments) or self.inputs else UNKNOWN

    def _declared(self, step: tree.Sample | tree.Observe) -> tuple[Shape, tuple[Any, ...]]:
        groups = [step.objects] if step.objects else []
        if isinstance(step, tree.Sample) and step.over:
            groups.append((step.over,))
        shape = tuple(math.prod(self.size(name, step.span) for name in group) for group in groups)
        check_size(shape, step.span)
        return shape, tuple("_".join(group) for group in groups)

    def _observed(
        self,
        step: tree.Observe,
        shape: Shape,
        axes: tuple[Any, ...],
        signature: Signature,
        arguments: Mapping[str, Node],
    ) -> Value:
        if signature.support is Support.CHOLESKY:
            raise SourceError(f"qvrc cannot observe a {signature.name}", span=step.span)
        data = self._host(step.name, step.span)
        if data is UNKNOWN:
            return Value(graph.variable(step.name, shape), axes)
        if step.objects and data.shape != shape:
            message = f"'{step.name}' is {describe(data.shape)}, but {axes[0]} has {shape[0]:,}"
            raise SourceError(message, span=step.span)
        if data.node.is_constant:
            _check_support(f"'{step.name}'", data.node, signature.support, arguments, step.span)
        return Value(data.node, axes if data.shape == shape else data.axes)

    def check_ends(self) -> None:
        program, export = self.module.program, self.module.export
        self.size(program.domain, program.span)
        self.size(program.codomain, program.span)
        for use in program.result.names:
            if use.name not in self.values:
                hint = did_you_mean(use.name, self.values)
                raise SourceError(f"'{use.name}' is never bound", span=use.span, hint=hint)
        if export.name != program.name:
            message, hint = f"there is no program '{export.name}'", f"export {program.name}"
            raise SourceError(message, span=export.span, hint=hint)

    def likelihood_scores(self) -> frozenset[str]:
        """The scores that read what is observed, or that add up terms along an observed axis."""
        sites = self.observations.values()

        def is_likelihood(name: str) -> bool:
            if not sites or self.reads[name] & self.observations.keys():
                return bool(self.reads[name])
            terms = [(value.shape, self.name_axes(name, value)) for value in self.summed[name]]
            return any((site.shape, site.axes) in terms for site in sites)

        return frozenset(filter(is_likelihood, self.scores))

    def name_axes(self, name: str, value: Value) -> tuple[str, ...]:
        """Host data declares no axes, so one is known by its size, an observed axis first."""
        rows = [step.objects for step in self.steps.values() if isinstance(step, tree.Observe)]
        observed = [objects[0] for objects in rows if len(objects) == 1]
        names = []
        for position, (axis, size) in enumerate(zip(value.axes, value.shape, strict=True)):
            alike = [other for other, count in self.sizes.items() if count == size]
            alike = [other for other in observed if other in alike][:1] or alike
            names.append(axis or (alike[0] if len(alike) == 1 else f"{name}_dim_{position}"))
        return tuple(names)


def _objects(module: tree.Module) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for declared in module.objects:
        if declared.name in sizes or declared.name in RESERVED_OBJECTS:
            fault = "declared twice" if declared.name in sizes else "a reserved word"
            raise SourceError(f"object '{declared.name}' is {fault}", span=declared.span)
        if declared.size < 1:
            raise SourceError("an object has at least one element", span=declared.span)
        sizes[declared.name] = declared.size
    return sizes


def _steps(module: tree.Module) -> dict[str, tree.Step]:
    steps: dict[str, tree.Step] = {}
    for step in module.program.steps:
        if step.name in steps or step.name in RESERVED_VALUES:
            fault = "bound twice" if step.name in steps else "a reserved word"
            raise SourceError(f"'{step.name}' is {fault}", span=step.span, hint="rename this one")
        steps[step.name] = step
    return steps


def _signature(distribution: tree.Distribution) -> Signature:
    name = distribution.family
    if name not in DISTRIBUTIONS:
        hint = did_you_mean(name, DISTRIBUTIONS) or f"it has {listing(DISTRIBUTIONS, 40)}"
        raise SourceError(f"qvrc has no distribution '{name}'", span=distribution.span, hint=hint)
    return DISTRIBUTIONS[name]


def _keywords(distribution: tree.Distribution, signature: Signature) -> dict[str, tree.Argument]:
    """The arguments by keyword, in the signature's order."""
    keys = list(signature.parameters)
    hint = f"write {signature.name}({', '.join(f'{key}=...' for key in keys)})"
    if signature.one_of:
        hint = f"give one of {' and '.join(signature.one_of)}"
    given: dict[str, tree.Argument] = {}
    for position, argument in enumerate(distribution.arguments):
        key = argument.keyword or (keys[position] if position < len(keys) else None)
        if key not in keys or key in given:
            fault = f"no argument '{key}'" if key else f"only {len(keys)} argument(s)"
            message = f"'{key}' is given twice" if key in given else f"{signature.name} has {fault}"
            raise SourceError(message, span=argument.span, hint=hint)
        given[str(key)] = argument
    lacking = [key for key in keys if key not in given and key not in signature.one_of]
    if lacking or (signature.one_of and len(given.keys() & set(signature.one_of)) != 1):
        message = f"{signature.name} needs {' and '.join(lacking) or 'exactly one argument'}"
        raise SourceError(message, span=distribution.span, hint=hint)
    return {key: given[key] for key in keys if key in given}


def _per_element(key: str, value: Value, signature: Signature, source: tree.Argument) -> Value:
    """An argument's shape apart from the axis of a vector argument, once its values are checked."""
    if value.node.is_constant:
        _check_support(f"'{key}'", value.node, signature.parameters[key], {}, source.span)
    if key not in signature.vectors:
        return value
    if not value.shape:
        message = f"'{key}' of {signature.name} is a vector, and this is a scalar"
        raise SourceError(message, span=source.span, hint="build one with factor")
    return Value(graph.variable(key, value.shape[:-1]), value.axes[:-1])


def _check_together(signature: Signature, arguments: Mapping[str, Node], span: Span | None) -> None:
    lengths = {arguments[key].shape[-1] for key in signature.vectors if key in arguments}
    if len(lengths) > 1:
        message = f"the vectors of {signature.name} have lengths {listing(sorted(lengths))}"
        raise SourceError(message, span=span, hint="give each one entry for every component")
    known = {key: node.value for key, node in arguments.items() if node.is_constant}
    if np.max(known.get("low", -np.inf)) >= np.max(known.get("high", np.inf)):
        raise SourceError("'low' must be less than 'high'", span=span)


def _latent(step: tree.Sample, shape: Shape, axes: tuple[Any, ...], signature: Signature) -> Value:
    if signature.support is Support.CHOLESKY:
        if len(step.objects) != 1 or step.over:
            hint = f"write sample {step.name} : K, for a K by K factor"
            raise SourceError(f"{signature.name} needs one object", span=step.span, hint=hint)
        shape, axes = shape * 2, axes * 2
        check_size(shape, step.span)
    return Value(graph.variable(step.name, shape), axes)


def _fits(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _check_support(
    what: str, node: Node, support: Support, arguments: Mapping[str, Node], span: Span | None
) -> None:
    fitting = {
        key: argument
        for key, argument in arguments.items()
        if _fits(argument.shape, node.shape) or support is Support.CATEGORY
    }
    bad = supports.outside(node.value, support, fitting)
    if bad.any():
        found = f"{node.value[bad].flat[0]:g}{supports.where(bad)}"
        raise SourceError(f"{what} must be {support.value}, but is {found}", span=span)
