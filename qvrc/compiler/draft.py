"""A program under construction: its names, objects and steps, and the parts of its recipe."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from qvrc.data.recipe import Components, Grouping, GroupTerm, Product, Quantity
from qvrc.qvr import tree
from qvrc.qvr.signatures import RESERVED_OBJECTS, RESERVED_VALUES
from qvrc.qvr.tree import Expr, Name

ROWS = "Resp"
_KEYWORDS = "object program export sample observe let score return in over model"
_NETCDF_AXES = "chain draw"
_LONGEST_NAME = 60
_LONGEST_SUM = 8
_WIDTH = 94


def identifier(*words: str) -> str:
    """ASCII words joined by `_`. Accents go, and other scripts are spelt by code point."""
    letters = unicodedata.normalize("NFKD", "_".join(words))
    spelt = (
        c if c.isascii() else f"u{ord(c):04x}" if c.isalnum() else "_"
        for c in letters
        if not unicodedata.combining(c)
    )
    return "_".join(re.findall(r"[A-Za-z0-9]+", "".join(spelt)))[:_LONGEST_NAME].rstrip("_")


def comment(text: str) -> tuple[str, ...]:
    """Comment lines that hold any text and nothing else."""
    visible = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    visible = visible.replace("#{", "# {")
    return tuple(f"# {line}" for line in textwrap.wrap(visible, _WIDTH, break_on_hyphens=False))


@dataclass(frozen=True)
class Latent:
    """What a user's prior for a latent must respect. `role` picks the option that sets it."""

    bounds: tuple[float, float] = (-math.inf, math.inf)
    role: str = ""


REAL, POSITIVE = Latent(), Latent((0.0, math.inf))
COEFFICIENT, GROUP_SD = Latent(role="fixed_prior"), replace(POSITIVE, role="random_scale_prior")


class Draft:
    """Objects and values share one namespace, as they do in a NetCDF group."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self.objects: list[tree.Object] = []  # besides the rows
        self.steps: list[tree.Step] = []
        self.latents: dict[str, Latent] = {}
        self.identities: dict[Expr, Expr] = {}  # forms that stay finite in the tails
        self.inputs: dict[str, Product] = {}
        self.groupings: dict[str, Grouping] = {}
        self.groups: list[GroupTerm] = []
        self.axes: dict[str, tuple[str, ...]] = {}
        self.quantities: list[Quantity] = []
        self.meanings: dict[str, str] = {}
        self.components: Components | None = None
        self.taken = {ROWS, *RESERVED_VALUES, *RESERVED_OBJECTS}
        self.taken.update(_KEYWORDS.split(), _NETCDF_AXES.split())
        self._reserved = set(reserved)
        self._hosts: dict[Product, Name] = {}
        self._binders: dict[str, Name] = {}
        self._heading: tuple[str, ...] = ()

    def fresh(self, *words: str) -> str:
        """An unused name. The model's own come first, so the data may not take a reserved one."""
        stem = identifier(*words) or "x"
        stem = f"x{stem}" if stem[0].isdigit() else stem
        name, count = stem, 1
        while name in self.taken:
            count += 1
            name = f"{stem}_{count}"
        self.taken.add(name)
        return name

    def claim(self, name: str) -> bool:
        """Take exactly this name, if QVR allows it and it is free."""
        free = name not in self.taken | self._reserved
        self.taken.add(name)
        return free and bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name))

    def fresh_for_data(self, *words: str) -> str:
        clashes = identifier(*words) in self._reserved
        return self.fresh(*words, "data" if clashes else "")

    def heading(self, *paragraphs: str) -> None:
        """Open a section at the next step."""
        self._heading = ("", *(line for text in paragraphs for line in comment(text)))

    def add(self, step: tree.Step, note: str | None = None) -> Name:
        trailing = comment(note)[0] if note else step.trailing
        self.steps.append(replace(step, comments=self._heading + step.comments, trailing=trailing))
        self._heading = ()
        return Name(step.name)

    def let(self, name: str, value: Expr | float, note: str | None = None) -> Name:
        return self.add(tree.Let(self.fresh(name), tree.lift(value)), note)

    def sample(
        self,
        name: str,
        prior: tree.Distribution,
        latent: Latent = REAL,
        objects: Sequence[str] = (),
        meaning: str | None = None,
        note: str | None = None,
    ) -> Name:
        """A latent. Give its `meaning`, or `report` it."""
        prior, name = self.with_named_arguments(prior, name), self.fresh(name)
        self.latents[name] = latent
        if meaning:
            self.meanings[name] = meaning
        return self.add(tree.Sample(name, tuple(objects), prior), note)

    def with_named_arguments(self, law: tree.Distribution, owner: str) -> tree.Distribution:
        """QVR takes only names and numbers as arguments, so bind the others."""
        arguments = []
        for argument in law.arguments:
            match argument.value:
                case Name() | tree.Number() | tree.Negate(tree.Number()):
                    arguments.append(argument)
                case value:
                    bound = self.let(f"{owner}_{argument.keyword}", value)
                    arguments.append(replace(argument, value=bound))
        return replace(law, arguments=tuple(arguments))

    def total(self, name: str, addends: Sequence[Expr]) -> Expr:
        """Their sum. A long one is bound in parts, which keeps lines short and checking quick."""
        while len(addends) > _LONGEST_SUM:
            starts = range(0, len(addends), _LONGEST_SUM)
            runs = [addends[start : start + _LONGEST_SUM] for start in starts]
            addends = [
                self.let(f"{name}_part_{at}", self.total(name, run)) if run[1:] else run[0]
                for at, run in enumerate(runs, start=1)
            ]
        return sum(addends[1:], addends[0]) if addends else tree.Number(0.0)

    def report(self, name: Name, parameter: str, term: str = "", *index: int) -> None:
        self.quantities.append(Quantity(name.name, parameter, term, index))

    def declare(self, name: str, labels: Sequence[str]) -> str:
        """An object whose elements have these labels."""
        name = self.fresh(name)
        self.objects.append(tree.Object(name, len(labels)))
        self.axes[name] = tuple(labels)
        return name

    def declare_grouping(
        self, words: Sequence[str], variables: Sequence[str], keys: Sequence[tuple[str, ...]]
    ) -> str:
        name = self.fresh_for_data(*words)
        levels = dict(zip(variables, zip(*keys, strict=True), strict=True))
        self.groupings[name] = Grouping(self.fresh(*words, "idx"), tuple(variables), levels)
        self.objects.append(tree.Object(name, len(keys)))
        return name

    def host(self, words: Sequence[str], product: Product) -> Name:
        if product not in self._hosts:
            self._hosts[product] = Name(name := self.fresh_for_data(*words))
            self.inputs[name] = product
        return self._hosts[product]

    def binder(self, letter: str) -> Name:
        if letter not in self._binders:
            self._binders[letter] = Name(self.fresh(letter))
        return self._binders[letter]

    def each(self, letter: str, over: str, body: Callable[[Name], Expr]) -> Expr:
        """`factor letter : over in body`."""
        binder = self.binder(letter)
        return tree.Factor((tree.Binder(binder.name, over),), body(binder))

    def repeated(self, over: str, value: Expr) -> Expr:
        return self.each("j", over, lambda j: value)

    def listed(self, over: str, values: Iterable[Expr | float]) -> Expr:
        """An array from its entries."""
        binder = tree.Binder(self.binder("c").name, over)
        return tree.Cases(binder, tuple(enumerate(map(tree.lift, values))))

    def stable(self, expr: Expr) -> Expr:
        """The same value, with `log(sigmoid(x))` and its like in forms that do not overflow."""
        if isinstance(expr, tree.Call | tree.Binary) and expr in self.identities:
            return self.identities[expr]
        match expr:
            case tree.Binary(_, left, right):
                return replace(expr, left=self.stable(left), right=self.stable(right))
            case tree.Negate(operand):
                return -self.stable(operand)
            case tree.Call(_, arguments):
                return replace(expr, arguments=tuple(map(self.stable, arguments)))
        return expr

    def stable_arguments(self, law: tree.Distribution) -> tree.Distribution:
        arguments = (replace(a, value=self.stable(a.value)) for a in law.arguments)
        return replace(law, arguments=tuple(arguments))
