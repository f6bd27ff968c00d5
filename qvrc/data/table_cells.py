"""What the text of a cell spells: a number, a truth value, a date, or nothing at all."""

import re

import polars as pl

MISSING = ("", "NA")
TRUE = ("TRUE", "T", "True", "true")
FALSE = ("FALSE", "F", "False", "false")

_MINUS = "\u2212"  # as typeset
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m|z|utc|[+-]\d\d:?\d*)?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|(19|20)\d\d-(0\d|1[012])"
    rf"|\d\d?[-. ]+{_MONTH}([-, ]+\d{{2,4}})?|{_MONTH}[- ]\d{{1,4}}(,? \d{{4}})?"
)
_DATE = rf"(?i)^(({_DAY})([t ]+{_CLOCK})?|{_CLOCK})$"
_DIGITS = r"[.,]?\d[\d.,'’ \u00a0\u202f]*([eE][+-]?\d+)?"
# Numbers as a spreadsheet shows them: grouped, in brackets, with a currency or a percent sign.
_DRESSED = rf"^[(<>~'=]?\"?[+\-−–]?[$€£¥]?\s?-?{_DIGITS}\s?[%$€£¥*\-]?[)\"]?$"
_WITH_UNIT = rf"^-?{_DIGITS}\s?[A-Za-zµ°/²]{{1,6}}$"
# Fewer labels than this, such as 10mg and 20mg, are the levels of a factor.
_MANY_LABELS = 20


def _decimal(mark: str) -> str:
    return rf"^[+-]?\d*[{mark}]\d+([eE][+-]?\d+)?$"


def _thousands(mark: str) -> str:
    return rf"^[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+$"


def decimal_marks(cells: pl.Series) -> str:
    """The marks that some cell uses as a decimal mark beyond doubt: `1,5` does, `1,500` not."""
    return "".join(
        mark
        for mark in ".,"
        if (cells.str.contains(_decimal(mark)) & ~cells.str.contains(_thousands(mark))).any()
    )


def read_numbers(cells: pl.Series, file_marks: str) -> tuple[pl.Series, pl.Series]:
    """The cells with decimal points, and their values: null where a cell is no plain number.

    `file_marks` are the decimal marks of the file, which settle cells such as `1,500`.
    """
    if cells.str.starts_with(_MINUS).any():
        cells = cells.str.replace(f"^{_MINUS}", "-")
    if file_marks == "." and not cells.str.contains(",", literal=True).any():
        return cells, cells.cast(pl.Float64, strict=False)
    marks = decimal_marks(cells) or file_marks
    if marks == ",":
        pointed = cells.str.contains(".", literal=True)
        values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        values = values.set(pointed.fill_null(False), None)
        return cells.zip_with(values.is_null(), cells.str.replace(",", ".", literal=True)), values
    values = cells.cast(pl.Float64, strict=False)
    if "." not in marks:
        values = values.set(cells.str.contains(_thousands(".")).fill_null(False), None)
    return cells, values


def meant_as_numbers(cells: pl.Series, written: bool) -> bool:
    """Whether most cells look like quantities, so that a factor would be a misreading.

    Text that a typed source stores (`written` is false) is doubted only if it has many values.
    """
    sample = cells.gather_every(max(1, len(cells) // 10_000)).drop_nulls()
    many = sample.n_unique() > _MANY_LABELS
    alike = sample.str.contains(_DATE)
    if written or many:
        alike |= sample.str.contains(_DRESSED)
    if many:
        alike |= sample.str.contains(_WITH_UNIT)
    return 2 * alike.sum() > len(sample) or 2 * sample.filter(alike).n_unique() > max(
        sample.n_unique(), _MANY_LABELS
    )


def why_not_a_number(cell: str, column: str) -> tuple[str, str]:
    """The cause and the way out, for a cell among numbers."""
    name = column if re.fullmatch(r"[^\W\d][\w.]*", column) else f"`{column}`"
    as_labels = f"or write factor({name}) if these are labels"
    if re.fullmatch(r"(?i)[+-]?(inf(inity)?|[\d.]+e\+?(30[89]|3[1-9]\d|[4-9]\d\d|\d{4,}))", cell):
        return "which is infinite", "correct the cell, or write NA if the value is missing"
    if re.match(_DATE, cell):
        return "which is a date or a time", f"convert it to a number such as days, {as_labels}"
    if re.match(_thousands(".,"), cell):
        return (
            "where the mark may be a thousands separator or a decimal mark",
            "save the numbers with a decimal point and no thousands separators",
        )
    if re.match(_decimal(".,"), cell) or re.fullmatch("-?[0-9]+", cell):
        return (
            "which is stored as text or has another decimal mark than its neighbours",
            f"store the column as numbers with one decimal mark, {as_labels}",
        )
    if re.match(_DRESSED, cell) or re.match(_WITH_UNIT, cell):
        return (
            "which is not a plain number",
            f"remove units, symbols and thousands separators, {as_labels}",
        )
    return "which is not a number", f"correct the cell, write NA for a missing value, {as_labels}"
