"""Say why a text does not parse: it is QVR that we do not run, or it is a slip."""

import re
from dataclasses import dataclass

from qvrc.errors import SourceError, Span, did_you_mean
from qvrc.qvr.signatures import RESERVED_OBJECTS

_NAME = r"[A-Za-z_]\w*"
_DRAW = r"\s*(sample|observe)\b"
_DECLARATIONS = (
    "index|family|effect|instance|handler|define|composition|category|rule|schema|morphism|bundle"
    "|contraction|deduction|signature|encoder|decoder|loss"
)
_SPACES = "|".join(sorted(RESERVED_OBJECTS))
_FINITE = "declare each object as 'object Name : FinSet 3', and use it by name"
_ONE_PROGRAM = "a file holds FinSet objects, one program and its export"
_NO_LOGIC = "use sign, relu or a 0/1 column"


@dataclass(frozen=True)
class _Case:
    """An error where the line so far ends with `before` and the text goes on with `at`.

    In the message, `{0}` is what `at` matched.
    """

    before: str
    at: str
    message: str
    hint: str


def unsupported(construct: str) -> str:
    return f"qvrc does not run {construct}"


def _refused(before: str, at: str, construct: str, hint: str) -> _Case:
    return _Case(before, at, unsupported(construct), hint)


_CASES = (
    _refused("", r"#!?\[", "pragmas", "for a comment, put a space after the '#'"),
    _Case("", r"#\{", "this block comment is never closed", "end it with '}#'"),
    _refused(r"^", rf"({_DECLARATIONS})\b", "'{0}' declarations", _ONE_PROGRAM),
    _refused(r"^\s*", r"marginalize\b", "'marginalize' steps", "use MixtureNormal, or a 'score'"),
    _refused(rf"^\s*let\s+{_NAME}\s*", "<-", "calls of computations", "write 'let name = ...'"),
    _refused(rf"^{_DRAW}\s*", r"\(", "tuple patterns", "bind one name in each step"),
    _refused(rf"^{_DRAW}.*<-\s*{_NAME}\s*", r"[\n\[]", "draws from a morphism", "write Name(...)"),
    _refused(rf"^{_DRAW}.*\)\s*\[\s*", _NAME, "the option '{0}'", "only 'sample' takes [over=K]"),
    _refused(r"^\s*observe\b.*\)\s*", r"\[", "options on 'observe'", "weight rows with a 'score'"),
    _refused(r"\[\s*over\s*=[\w\s]*", r"[\[,]", "options beyond one 'over'", "write [over=K]"),
    _refused(rf"^program\s+{_NAME}\s*", r"\(", "program parameters", "unbound names are data"),
    _refused(r"^program\b.*", r"\[", "options on a program", "keep metadata in '#' comments"),
    _refused(r"^object\b.*:\s*", r"\{", "enumerated objects", _FINITE),
    _refused(r"^object\b.*:\s*", rf"({_SPACES}|Free\w+)\b", "'{0}' objects", _FINITE),
    _refused(r"^object\b.*:\s*", rf"{_NAME}\s*[+*/\\]", "object expressions", _FINITE),
    _refused(r"^object\b.*FinSet\s+", _NAME, "sizes given by name", _FINITE),
    _refused(rf"(:|->|\*)\s*({_SPACES})\s+", r"\w+", "objects written in place", _FINITE),
    _refused(r"(:|^program.*->)[\w\s*]*", r"[+*/\\(]", "object expressions here", _FINITE),
    _refused(r"^\s*return\s*\(.*", ":", "labelled returns", "write 'return (a, b)'"),
    _refused(rf"^export\s+{_NAME}\s*", r"[>@.(*<$%&+~?|]+", "morphism expressions", _ONE_PROGRAM),
    _refused(r"\bnot\s+", r"\w+", "the operator 'not'", _NO_LOGIC),
    _refused("", r"&&|\|\|", "the operator '{0}'", _NO_LOGIC),
    _refused("", "%", "the operator '%'", "write a - b * floor(a / b)"),
    _refused("", r'"[^"\n]*"?', "strings", "text belongs in a '#' comment"),
    _refused(r"\w", rf"\.{_NAME}(?=\()", "method calls", "write f(x)"),
    _refused(r"[^\w\s]\s*\(.*[\w)\]]\s*", ",", "tuples", "bind each value with its own 'let'"),
    _Case(r"\*", r"\*", "QVR has no '**'", "write pow(x, 2.0) or square(x)"),
    _Case("", r"\^", "QVR has no '^'", "write pow(x, 2.0) or square(x)"),
    _Case(r"-\s*", "-", "a sign cannot follow a sign", "write -(-x)"),
    _Case(r"[)\]]\s*", r"\[", "only a name can be indexed", "bind the array with 'let' first"),
    _Case(r"\w", rf"\.{_NAME}|[^\W\x00-\x7f]", "a name cannot hold '{0}'", "use A-Z, 0-9 and _"),
)

_WORDS = "object FinSet program export sample observe let score return over in"
_KEYWORDS = {f"_{word.upper()}": word for word in _WORDS.split()}
_TERMINALS = {
    "NAME": "a name",
    "INT": "a whole number",
    "_NL": "the end of the line",
    "COMPARISON": "an operator",
} | {terminal: f"'{word}'" for terminal, word in _KEYWORDS.items()}


def explain(origin: str, text: str, position: int, expected: dict[str, str]) -> SourceError:
    """The error at `position`. `expected` gives the pattern of each terminal that fits there."""
    before = text[text.rfind("\n", 0, position) + 1 : position]
    if len(before) > 1000:  # the cases look only at the ends of the line so far
        before = before[:500] + before[-500:]
    for case in _CASES:
        found = re.compile(case.at).match(text, position)
        if found and re.search(f"(?:{case.before})$", before):
            span = Span(origin, text, position, found.end())
            return SourceError(case.message.format(found.group()), span=span, hint=case.hint)

    token = re.compile(r"\w+|<-|->|.|", re.DOTALL).match(text, position)
    assert token is not None
    word = token.group()
    if not word:
        position = len(text.rstrip())
    what = {"": "end of file", "\n": "end of line"}.get(word, repr(word[:40]))
    keywords = [_KEYWORDS[terminal] for terminal in expected if terminal in _KEYWORDS]
    hint = did_you_mean(word, keywords) or f"expected {_choices(expected)}"
    span = Span(origin, text, position, position + len(word))
    return SourceError(f"unexpected {what}", span=span, hint=hint)


def _choices(expected: dict[str, str]) -> str:
    if "FACTOR" in expected:
        return "an expression"
    hidden = {"PLUS", "MINUS", "STAR", "SLASH"} if "COMPARISON" in expected else set()
    if "_SAMPLE" in expected or "_OBJECT" in expected:
        hidden = {"_NL"}
    *others, last = sorted(
        _TERMINALS.get(terminal, f"'{pattern}'")
        for terminal, pattern in expected.items()
        if terminal not in hidden
    ) or ["the end of the text"]
    return f"{', '.join(others)} or {last}" if others else last
