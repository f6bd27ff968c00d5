"""How XLA compiles a program that runs on one CPU thread."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

_SLIGHT_WORK, _HEAVY_WORK = 5e7, 2e9
_ONE_THREAD = {  # the chains already fill the cores
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
_QUICK_EMITTERS = {"xla_cpu_use_fusion_emitters": False}
_NEED_THE_RUNTIME = ("stablehlo.sort", "stablehlo.custom_call")


def compile_for_cpu(function: Callable[..., Any], example: Sequence[Any], work: float) -> Any:
    """`work` is roughly how many additions all the runs will take.

    Light work is not worth the time that XLA takes over its best code.
    """
    program, options = jax.jit(function), _accepted(**_ONE_THREAD)
    if work < _HEAVY_WORK:
        options = options | _accepted(**_QUICK_EMITTERS)
        options["xla_backend_optimization_level"] = int(work > _SLIGHT_WORK)
    if work > _SLIGHT_WORK and _QUICK_EMITTERS.keys() <= options.keys():
        lowered = jax.jit(_as_one_function(program)).lower(*example)
        if not any(name in lowered.as_text() for name in _NEED_THE_RUNTIME):
            return lowered.compile(options)
    return program.lower(*example).compile(options)


def _as_one_function(program: Callable[..., Any]) -> Callable[..., Any]:
    """Otherwise XLA's runtime dispatches each operation, which takes longer than a small one runs."""
    return lambda *arguments: set_xla_metadata(
        program(*arguments), xla_cpu_small_call="true", inlineable="false"
    )


@cache
def _accepted(**options: Any) -> dict[str, Any]:
    """XLA's options come and go with its releases."""
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options
