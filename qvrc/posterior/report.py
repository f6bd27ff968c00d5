"""One HTML page with all that is known of a fit. It has no script, and loads nothing."""

import logging
from base64 import b64encode
from collections.abc import Callable, Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from qvrc.data.recipe_lines import PREFIX
from qvrc.errors import QvrcError, notes
from qvrc.posterior import checks, estimands, loo, plots, summary
from qvrc.posterior.predict import Request
from qvrc.posterior.render import Columns, formatted, is_numeric, printable
from qvrc.posterior.sensitivity import THRESHOLD, sensitivity

if TYPE_CHECKING:
    from qvrc.posterior.fit import Fit

_MOST_SENSITIVITIES = 200


def report(fit: Fit, level: float = 0.95, seed: int = 0, title: str | None = None) -> str:
    page = _Page(fit, plots.Choices(request=Request(level=level, seed=seed)))
    sections = {
        "Estimates": [page.estimates, page.forest],
        "Effects": [page.effects],
        "Predictive checks": [page.predictive, page.statistics, page.cross_validation],
        "Prior sensitivity": [page.sensitivity],
        "Diagnostics": [page.sampler, page.trace],
        "Program": [page.program, page.provenance],
    }
    anchors = {name: name.lower().replace(" ", "-") for name in sections}
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return Template(template).substitute(
        title=_text(title or " ".join(fit.recipe.formula.split()) or fit.module.program.name),
        heading=_paragraphs(summary.heading(fit, formula=bool(title)), "lead"),
        verdict=page.verdict(),
        contents="".join(f'<a href="#{anchor}">{name}</a>' for name, anchor in anchors.items()),
        sections="\n".join(
            f'<section id="{anchors[name]}"><h2>{name}</h2>\n{"".join(map(_part, parts))}</section>'
            for name, parts in sections.items()
        ),
    )


def _part(make: Callable[[], str]) -> str:
    """A part with the notes that making it raised, or the reason that it cannot be made."""
    remarks: list[str] = []

    def take(record: logging.LogRecord) -> bool:
        remarks.append(record.getMessage())
        return False

    level = notes.level
    notes.setLevel(logging.INFO)
    notes.addFilter(take)
    try:
        made = make()
    except QvrcError as error:
        made, remarks = "", [f"not shown: {error.message}"]
    finally:
        notes.removeFilter(take)
        notes.setLevel(level)
    sentences = (f"{remark[0].upper()}{remark[1:]}." for remark in dict.fromkeys(remarks))
    return made + _paragraphs(sentences, "note")


class _Page:
    """Each method gives one part, as HTML."""

    def __init__(self, fit: Fit, choices: plots.Choices) -> None:
        self.fit, self.choices = fit, choices
        self.level, self.seed = choices.request.level, choices.request.seed

    def verdict(self) -> str:
        verdict = self.fit.verdict()
        good = verdict.converged and not self.fit.approximate
        lines = [*([verdict.assurance] if good else verdict.problems), *verdict.remarks]
        return f'<div class="verdict {"good" if good else "bad"}">{_paragraphs(lines)}</div>'

    def estimates(self) -> str:
        found = summary.estimates(self.fit, estimands.estimands(self.fit), self.level)
        shown = summary.for_reading(self.fit, found)
        return _table(shown) + _paragraphs(summary.footnotes(self.fit), "note")

    def forest(self) -> str:
        return self._figure("forest", "The estimates, intercepts apart.")

    def effects(self) -> str:
        caption = "Each predictor in turn, with other numbers at their means and factors averaged."
        return self._figure("effects", caption)

    def predictive(self) -> str:
        return self._figure("ppc", "The data beside data simulated from the model.")

    def statistics(self) -> str:
        found = checks.check(self.fit, (), self.level, self.seed)
        return _table(found) + _paragraphs([checks.conclusion(found)])

    def cross_validation(self) -> str:
        found = loo.compare({"this fit": self.fit})
        names = ("elpd_loo", "se_elpd", "p_loo", "max_k", "n_high_k")
        return "<h3>Leave-one-out</h3>" + _table({name: found[name] for name in names})

    def sensitivity(self) -> str:
        fit = self.fit
        if fit.attributes["prior_only"] or fit.approximate:
            raise QvrcError("it needs exact draws from a posterior")
        loo.require_draws(fit)
        found = sensitivity(fit, estimands.estimands(fit)[:_MOST_SENSITIVITIES])
        flagged = sum(map(bool, found["reading"]))
        lines = [
            f"{flagged or 'None'} of these {len(found['reading'])} estimates "
            f"{'is' if flagged < 2 else 'are'} sensitive to the priors.",
            "Each figure is how fast a posterior moves when the priors, or the likelihood, are "
            f"raised to a power near one. Over {THRESHOLD} counts as sensitive.",
        ]
        return _paragraphs(lines) + _table(found)

    def sampler(self) -> str:
        stats = self.fit.stats
        if self.fit.approximate:
            return _paragraphs(["A variational fit has no chains to diagnose."])
        columns = {"chain": list(map(str, range(self.fit.shape[0])))}
        columns |= {"divergences": stats["diverging"].sum(axis=1)} if "diverging" in stats else {}
        means = [name for name in ("step_size", "n_steps", "tree_depth", "lp") if name in stats]
        return _table(columns | {f"mean {name}": stats[name].mean(axis=1) for name in means})

    def trace(self) -> str:
        caption = "One colour a chain. The chains should overlap, and show no trend."
        return "" if self.fit.approximate else self._figure("trace", caption)

    def program(self) -> str:
        lines = self.fit.qvr_source.splitlines()
        recipe = [line for line in lines if line.startswith(PREFIX)]
        program = [line for line in lines if not line.startswith(PREFIX)]
        folded = f"<details><summary>The recipe</summary>{_code(recipe)}</details>"
        return _code(program) + (folded if recipe else "")

    def provenance(self) -> str:
        settings = self.fit.attributes
        table = _table({"setting": list(settings), "value": list(map(str, settings.values()))})
        return f"<details><summary>Settings and versions</summary>{table}</details>"

    def _figure(self, kind: str, caption: str) -> str:
        """An image element, in which an SVG can run nothing."""
        content = b64encode(plots.picture(self.fit, kind, self.choices, "svg")).decode()
        image = f'<img alt="{kind} plot" src="data:image/svg+xml;base64,{content}">'
        return f"<figure>{image}<figcaption>{caption}</figcaption></figure>\n"


def _text(text: str) -> str:
    return escape(printable(text))


def _paragraphs(lines: Iterable[str], style: str = "") -> str:
    opening = f'<p class="{style}">' if style else "<p>"
    return "".join(f"{opening}{_text(line)}</p>\n" for line in lines)


def _code(lines: Iterable[str]) -> str:
    return "<pre>" + "\n".join(_text(line.expandtabs()) for line in lines).strip() + "</pre>\n"


def _table(columns: Columns) -> str:
    styles = [' class="number"' if is_numeric(values) else "" for values in columns.values()]

    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{s}>{_text(c)}</{tag}>" for s, c in pairs) + "</tr>\n"

    body = "".join(row("td", cells) for cells in zip(*formatted(columns).values(), strict=True))
    table = f"<table><thead>{row('th', columns)}</thead><tbody>{body}</tbody></table>"
    return f'<div class="scrolls">{table}</div>\n'
