"""How XLA compiles a program that runs on one CPU thread."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata

_SLIGHT_WORK, _HEAVY_WORK = 5e7, 2e9
_ONE_THREAD = {  # the chains already fill the cores
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
_QUICK_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
_NEEDS_THE_RUNTIME = re.compile(r"stablehlo\.(sort|custom_call)")


def compile_for_cpu(function: Callable[..., Any], example: Sequence[Any], work: float) -> Any:
    """The compiled program gives a tuple, whose first entry is the function's result.

    `work` is roughly how many additions all its runs will take. Light work is not worth the time
    that XLA takes over its best code.
    """
    function, options = jax.jit(function), _accepted(**_ONE_THREAD)
    if work < _HEAVY_WORK:
        options = options | _accepted(**_QUICK_EMITTERS)
        options["xla_backend_optimization_level"] = int(work > _SLIGHT_WORK)
    if work > _SLIGHT_WORK and _QUICK_EMITTERS.keys() <= options.keys():
        lowered = jax.jit(_as_one_function(function)).lower(*example)
        if not _NEEDS_THE_RUNTIME.search(lowered.as_text()):
            with suppress(jax.errors.JaxRuntimeError):  # an operation that it cannot emit
                return lowered.compile(options)
    return jax.jit(lambda *arguments: (function(*arguments),)).lower(*example).compile(options)


def _as_one_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA's runtime takes longer to dispatch a small operation than to run it."""

    @jax.jit
    def whole(*arguments: Any) -> Any:
        # XLA aborts if it finds an argument unused, so each is either read or left out.
        arguments = jax.tree.map(lambda a: a if a.size else jnp.zeros_like(a), arguments)
        read = sum(a.ravel()[0].astype(float) for a in jax.tree.leaves(arguments) if a.size)
        return function(*arguments), read

    return lambda *arguments: set_xla_metadata(
        whole(*arguments), xla_cpu_small_call="true", inlineable="false"
    )


@cache
def _accepted(**options: Any) -> dict[str, Any]:
    """XLA's options come and go with its releases."""
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options
