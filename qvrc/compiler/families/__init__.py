"""Response families by name: those of the catalog, and those that users and plug-ins add."""

import re
from collections.abc import Collection
from typing import Any

from qvrc.compiler.families import catalog
from qvrc.compiler.families.links import IDENTITY, LOG, LOGIT, Link
from qvrc.compiler.families.record import Family, Parameter
from qvrc.errors import QvrcError, did_you_mean

__all__ = ["IDENTITY", "LOG", "LOGIT", "Family", "Link", "Parameter", "register_family"]

ENTRY_POINTS = "qvrc.families"
_FAMILIES: dict[str, Family] = {}
# R's `binomial(link = "probit")` and `binomial("probit")`, and Julia's `Binomial()`.
_CALL = re.compile(r"""(?:\w+::)?([\w.]+)\s*\(\s*(?:(?:link\s*=\s*)?["']?(\w+)["']?\s*)?\)""")


def _key(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).casefold()


def register_family(family: Family) -> Family:
    """Make a family available by its name and aliases. A built-in name cannot be taken."""
    if not isinstance(family, Family):
        raise QvrcError(f"a {type(family).__name__} is not a qvrc.Family")
    keys = {_key(name): name for name in (family.name, *family.aliases)}
    for key, name in keys.items():
        if any(_FAMILIES.get(key) is built_in for built_in in catalog.BUILT_IN):
            raise QvrcError(f"the family '{name}' is built in", hint="choose another name")
    _FAMILIES.update(dict.fromkeys(keys, family))
    return family


for _family in catalog.BUILT_IN:
    register_family(_family)


def _plug_ins() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {_key(point.name): point for point in entry_points(group=ENTRY_POINTS)}


def family_names() -> list[str]:
    names = {family.name for family in _FAMILIES.values()}
    return sorted(names | {point.name for point in _plug_ins().values()})


def _named(name: str) -> Family:
    if _key(name) in _FAMILIES:
        return _FAMILIES[_key(name)]
    if point := _plug_ins().get(_key(name)):
        try:
            loaded = point.load()
        except Exception as error:
            raise QvrcError(f"cannot load the family '{name}' ({point.value}): {error}") from error
        return register_family(loaded)
    names = family_names()
    choices = f"choose from {', '.join(names)}"
    if _key(name) in map(_key, catalog.UNSUPPORTED.split()):
        raise QvrcError(f"the family '{name}' is not supported", hint=choices)
    raise QvrcError(f"unknown family '{name}'", hint=did_you_mean(name, names) or choices)


def resolve_family(
    given: Family | str | None, link: str | None, parameters: Collection[str]
) -> tuple[Family, Link]:
    """The family, with the parts that the formulas' `parameters` turn on, and its link."""
    if not isinstance(given, Family):
        name = "gaussian" if given is None else str(given).strip()
        if _key(name) == "c(gaussian(),gaussian())":
            name = "bivariate_gaussian"
        if called := _CALL.fullmatch(name):
            name = called[1]
            if link and called[2] not in (None, link):
                raise QvrcError(f"the family asks for the {called[2]} link, and --link for {link}")
            link = link or called[2]
        given = _named(name)
    variant = next((given.variants[name] for name in parameters if name in given.variants), None)
    family = _named(variant) if variant else given
    links = {choice.name: choice for choice in family.link_choices}
    if link is not None and link not in links:
        hint = did_you_mean(link, links) or f"it takes {', '.join(links)}"
        raise QvrcError(f"the family {family.name} has no link '{link}'", hint=hint)
    return family, links[link] if link else family.link_choices[0]
