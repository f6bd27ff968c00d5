"""Printing and parsing undo each other, and no text makes the parser or the checker crash."""

import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import qvrc
from qvrc.cli.messages import render_error
from qvrc.qvr import tree

GOLDENS = sorted((Path(__file__).parents[2] / "golden").rglob("*.qvr"))
seeded = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def some(items, least=1, most=3):
    return st.lists(items, min_size=least, max_size=most).map(tuple)


words = st.sampled_from(["a", "b_1", "_", "e5", "in", "sample", "over", "factors", "FinSetx"])
names = st.builds(tree.Name, words)
numbers = st.one_of(
    st.integers(-(10**17), 10**17), st.floats(allow_nan=False, allow_infinity=False)
).map(tree.lift)
binders = st.builds(tree.Binder, words, words)
operators = st.sampled_from(["+", "-", "*", "/", "+", "*", "==", "!=", "<", "<=", ">", ">="])
expressions = st.recursive(
    names | numbers,
    lambda inner: st.one_of(
        st.builds(tree.Binary, operators, inner, inner),
        st.builds(tree.Negate, inner),
        st.builds(tree.Index, names, some(inner)),
        st.builds(tree.Call, words, some(inner, 0)),
        st.builds(tree.ListOf, some(inner, 0)),
        st.builds(tree.Lambda, words, inner),
        st.builds(tree.Factor, some(binders), inner),
        st.builds(tree.Cases, binders, some(st.tuples(st.integers(0, 9), inner))),
    ),
    max_leaves=12,
)
remarks = st.text("a é#{}[]!\"'\t", max_size=6)
comments = st.one_of(
    remarks.map(lambda text: f"# {text}".rstrip()),
    remarks.map(lambda text: "#{" + text.replace("}#", "") + "\n\n }#"),
    st.just("#! doc"),
)
arguments = st.builds(tree.Argument, st.none() | words, names | numbers)
laws = st.builds(tree.Distribution, words, some(arguments, 0))


def line(kind, *fields):
    return st.builds(kind, *fields, comments=some(comments, 0, 2), trailing=st.none() | comments)


steps = st.one_of(
    line(tree.Sample, words, some(words, 0), laws, st.none() | words),
    line(tree.Observe, words, some(words, 0), laws),
    line(tree.Let, words, expressions),
    line(tree.Score, words, expressions),
)
modules = st.builds(
    tree.Module,
    some(line(tree.Object, words, st.integers(1, 10**6)), 0),
    line(tree.Program, words, words, words, some(steps, 0), line(tree.Return, some(names))),
    line(tree.Export, words),
    some(comments, 0),
)


@settings(seeded, max_examples=200)
@given(modules)
def test_parsing_undoes_printing(module):
    text = qvrc.module_to_source(module)
    assert qvrc.loads(text) == module
    assert qvrc.module_to_source(qvrc.loads(text)) == text


@pytest.mark.parametrize("golden", GOLDENS, ids=lambda path: path.stem)
def test_every_golden_is_canonical(golden):
    text = golden.read_text(encoding="utf-8")
    assert qvrc.module_to_source(qvrc.loads(text)) == text


SOUND = """object Resp : FinSet 6
object G : FinSet 4
object K : FinSet 2

program model : Resp -> Resp
    sample s <- HalfNormal(scale=1.0)  # a scale
    sample L : K <- LKJCholesky(2.0)
    sample z : G <- Normal(loc=0.0, scale=s) [over=K]
    let w = factor k : K in {0 -> 1.0, 1 -> L[1, 0]}
    let u = factor j : G in sum(z[j] * w)
    let mu = u[g_idx] - pow(x, 2.0) / 3
    observe y : Resp <- Normal(loc=mu, scale=s)
    score extra = -sum(square(y - mu))
    return (y, s)

export model
"""
TOKENS = re.findall(r"[\w.]+|<-|->|\s+|.", SOUND)
ODD = ["", "#{", "}#", "#[", '"', "\0", "\r", "\u2028", "é", "<", "99999999999", "1e308", "{0}"]
edits = st.tuples(st.integers(0, len(TOKENS) - 1), st.sampled_from(sorted(set(TOKENS)) + ODD))
WORD_PLACES = [place for place, token in enumerate(TOKENS) if token[0].isalnum()]
swaps = st.tuples(
    st.sampled_from(WORD_PLACES), st.sampled_from(WORD_PLACES).map(TOKENS.__getitem__)
)


def test_the_program_to_be_damaged_is_sound():
    assert qvrc.check(SOUND) == qvrc.loads(SOUND)


@settings(seeded, max_examples=1000)
@given(some(edits | swaps, 1, 2))
def test_a_damaged_program_is_read_or_refused(changes):
    text = "".join(dict(changes).get(place, token) for place, token in enumerate(TOKENS))
    try:
        module = qvrc.loads(text)
    except qvrc.SourceError as error:
        assert "^" in render_error(error)
        return
    canonical = qvrc.module_to_source(module)
    assert qvrc.loads(canonical) == module
    with suppress(qvrc.QvrcError):
        qvrc.check(canonical)


@settings(seeded, max_examples=200)
@given(st.text(max_size=40))
def test_arbitrary_text_is_refused_with_a_place(text):
    with pytest.raises(qvrc.SourceError) as caught:
        qvrc.loads(text, "m.qvr")
    assert render_error(caught.value).startswith("m.qvr:")
