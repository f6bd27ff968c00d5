"""What a sampler hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Draws:
    """Arrays whose first two axes are chain and draw."""

    values: dict[str, np.ndarray]  # every latent as written, and the lets that were asked for
    stats: dict[str, np.ndarray]  # diverging, energy, lp, tree_depth, n_steps, step_size
    attributes: dict[str, Any] = field(default_factory=dict)  # device, precision, versions, ...
    explanation: tuple[str, ...] = ()  # what each pass did, or why it declined
