"""What a user can choose about a model and about a fit. The CLI and the Python API share these."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelOptions:
    """The model options of `qvrc emit`. A structure is a path or, from Python, the thing itself."""

    family: Any = None  # a name or a Family; None is gaussian
    link: str | None = None
    priors: Mapping[str, str] = field(default_factory=dict)
    fixed_prior: str | None = None
    random_scale_prior: str | None = None
    reparameterize: str = "noncentered"
    binomial_trials: int | str | None = None
    thresholds_by: str | None = None
    contrasts: Mapping[str | None, str] = field(default_factory=dict)  # None: every factor
    mixture_components: int | None = None
    predictor_name: str | None = None
    missing: str = "raise"
    tree: Any = None
    pedigree: Any = None
    coords: Any = None
    matrix: Mapping[str | None, Any] = field(default_factory=dict)  # None: the unnamed matrix


@dataclass(frozen=True)
class FitOptions:
    """The fit options of `qvrc fit`."""

    method: str = "nuts"
    device: str = "auto"
    precision: str = "auto"
    num_chains: int = 4
    num_warmup: int = 1000
    num_samples: int = 1000
    seed: int = 0
    target_accept: float | None = None
    max_tree_depth: int = 10
    prior_only: bool = False
    optimize: bool = True
