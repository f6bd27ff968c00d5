"""SplitMix64 (Steele, Lea and Flood, 2014) as the source of a chain's JAX random numbers.

It passes BigCrush, and compiles to a few instructions. JAX's own generators take longer to compile
than a small model does, and longer to run than its gradient.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl

_STEP = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


def _outputs(key: Any, counters: Any) -> Any:
    x = jax.lax.bitcast_convert_type(key, jnp.uint64) + (counters + np.uint64(1)) * _STEP
    for shift, multiplier in _ROUNDS:
        x = (x ^ (x >> shift)) * multiplier
    return x ^ (x >> 31)


def _stream(key: Any, shape: tuple[int, ...]) -> Any:
    return _outputs(key, jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape))


def _as_key(number: Any) -> Any:
    return jax.lax.bitcast_convert_type(number.astype(jnp.uint64), jnp.uint32)


def _bits(key: Any, width: int, shape: tuple[int, ...]) -> Any:
    return (_stream(key, shape) >> 64 - width).astype(f"uint{width}")


def _fold_in(key: Any, number: Any) -> Any:
    return _as_key(_outputs(key, number.astype(jnp.uint64)))


SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=_as_key,
    split=lambda key, shape: _as_key(_stream(key, shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="splitmix64",
)
