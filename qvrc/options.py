"""What a user can choose about a model and about a fit. The CLI and the Python API share these."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from qvrc.errors import QvrcError, did_you_mean

# The options that take one of a few words.
CHOICES = {
    "reparameterize": ("noncentered", "centered"),
    "missing": ("raise", "drop", "impute", "mask"),
    "method": ("nuts", "hmc", "svi"),
    "guide": ("auto", "normal", "lowrank", "multivariate"),
    "device": ("auto", "cpu", "gpu", "tpu"),
    "precision": ("auto", "float64", "float32"),
}
# The options that take a whole number: the least and the most.
RANGES = {
    "num_chains": (1, 1024),
    "num_warmup": (0, 10_000_000),
    "num_samples": (1, 10_000_000),
    "num_steps": (1, 100_000_000),
    "seed": (0, 2**32 - 1),
    "max_tree_depth": (1, 20),
}


class OptionError(QvrcError):
    """An option that is unknown, out of range, or out of place."""


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices) or f"choose from {', '.join(choices)}"
        raise OptionError(f"unknown {option} '{value}'", hint=hint)


def _check(options: object) -> None:
    for name, value in vars(options).items():
        if name in CHOICES:
            check_choice(name, value, CHOICES[name])
        if name in RANGES and value is not None:
            least, most = RANGES[name]
            if not (hasattr(value, "__index__") and least <= value <= most):
                message = f"{name} must be a whole number from {least} to {most:,}, not {value!r}"
                raise OptionError(message)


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

    def __post_init__(self) -> None:
        _check(self)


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
    guide: str = "auto"  # of SVI
    num_steps: int | None = None  # the most that SVI may take; None lets the backend choose

    def __post_init__(self) -> None:
        _check(self)
        if self.target_accept is not None and not 0 < self.target_accept < 1:
            raise OptionError(f"target_accept must lie between 0 and 1, not {self.target_accept}")
        if self.method != "svi" and (self.guide != "auto" or self.num_steps):
            message = f"a guide and a number of steps mean nothing to {self.method}"
            raise OptionError(message, hint="choose the method svi")
