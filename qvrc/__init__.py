"""Compile brms and lme4 formulas to readable QVR programs and fit them with JAX.

Each name is imported when it is first used, so that `import qvrc` costs nothing.
"""

from importlib import import_module

__version__ = "0.1.0"

_HOMES = {
    "formula_to_qvr": "api",
    "fit": "api",
    "check": "api",
    "host_data": "api",
    "log_density": "api",
    "priors": "api",
    "Fit": "posterior.fit",
    "DatasetSchema": "data.schema",
    "compose": "data.schema",
    "MissingPolicy": "data.missing",
    "loads": "qvr.parser",
    "module_to_source": "qvr.printer",
    "Family": "compiler.families",
    "Link": "compiler.families",
    "Parameter": "compiler.families",
    "register_family": "compiler.families",
    "FunctionSource": "backend.predictor_sources",
    "LinearSource": "backend.predictor_sources",
    "MLPSource": "backend.predictor_sources",
    "QvrcError": "errors",
    "SourceError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'qvrc' has no attribute '{name}'")
    return getattr(import_module(f"qvrc.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
