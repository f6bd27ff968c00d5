"""How XLA compiles a program that runs on one CPU thread."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax

_SLIGHT_WORK = 5e7
_ONE_THREAD = {  # the chains already fill the cores
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,gemv-rewriter",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}


def compile_for_cpu(function: Callable[..., Any], example: Sequence[Any], work: float) -> Any:
    """`work` is roughly how many additions all its runs will take. Slight work is not worth the
    time that XLA takes to optimise it.
    """
    level = {"xla_backend_optimization_level": int(work > _SLIGHT_WORK)}
    return jax.jit(function).lower(*example).compile(_accepted(**_ONE_THREAD) | level)


@cache
def _accepted(**options: Any) -> dict[str, Any]:
    """XLA's options come and go with its releases."""
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options
