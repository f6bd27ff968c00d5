"""What a program's expressions mean, and how a wrong program is refused."""

import numpy as np
import pytest
from scipy import special

from bench.programs import source
from qvrc.backend import evaluate
from qvrc.errors import QvrcError, SourceError
from qvrc.ir.elaborate import elaborate
from qvrc.qvr.names import host_names
from qvrc.qvr.parser import loads
from qvrc.qvr.signatures import FUNCTIONS

SIZES = {"Resp": 4, "G": 3, "K": 2}
V = np.array([0.2, -0.7, 0.5])
M = np.arange(12.0).reshape(4, 3)
DATA = {"M": M, "g": np.array([2, 0, 0, 1]), "y": np.array([0.0, 1.0, 1.0, 3.0]), "w": V}
LATENT = "sample v : G <- Normal(0.0, 1.0)\n"


def build(body, inputs=DATA):
    return elaborate(loads(source(LATENT + body, SIZES)), inputs)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("v[g]", V[DATA["g"]]),
        ("factor i : Resp in sum(M[i] * v)", M @ V),
        ("factor i : Resp, j : G in M[i, j] - v[j]", M - V),
        ("factor j : G, i : Resp in M[i, j] * v[j]", (M * V).T),
        ("factor i : Resp in v[int(g[i])] + v", V[DATA["g"]][:, None] + V),
        ("factor k : K in 1.0", np.ones(2)),
        ("factor j : G in factor k : K in {1 -> v[j], 0 -> j / 2}", np.c_[np.arange(3) / 2, V]),
        ("factor k : K in cumsum(v * k)", [0 * V, V.cumsum()]),
        ("[v[1], 2.0, sum(v)]", [V[1], 2, V.sum()]),
        ("map([1.0, 2.0], x -> x * v[0])", [V[0], 2 * V[0]]),
        ("fold(v, 1.0, total -> x -> total * 2.0 - x)", 8 - 4 * V[0] - 2 * V[1] - V[2]),
        ("logsumexp_over(v, x -> 2.0 * x)", special.logsumexp(2 * V)),
        ("(v > 0.0) + length(v)", [4, 3, 4]),
        ("max(v) - min(v, 0.0)", 0.5 - np.minimum(V, 0)),
        (
            "sort(v) + normalize(v) + softmax(v)",
            np.sort(V) + V / np.hypot.reduce(V) + special.softmax(V),
        ),
    ],
)
def test_an_expression_has_its_value(expression, expected):
    found = evaluate.evaluate(build(f"let r = {expression}"), {"v": V[None]}, ["r"])["r"][0]
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-15)


def test_every_function_gives_the_same_for_data_and_for_a_latent():
    """The one is folded by NumPy and SciPy, the other computed by JAX."""
    names = [name for (name, arity), _ in FUNCTIONS.items() if arity == 1]
    lets = [
        f"let {n}_{x} = {n}({x} * 0.4 + {1.5 if n == 'acosh' else 0.4})"
        for n in names
        for x in "vw"
    ]
    model = build("\n".join(lets))
    values = evaluate.evaluate(model, {"v": V[None]}, [f"{n}_v" for n in names])
    for name in names:
        folded = model.values[f"{name}_w"].value
        np.testing.assert_allclose(values[f"{name}_v"][0], folded, rtol=1e-12, err_msg=name)


def test_softplus_is_exact_in_the_tails():
    x = np.array([[-700.0, -30.0, 0.0], [1e-9, 30.0, 1e6]])
    found = evaluate.evaluate(build("let r = softplus(v)"), {"v": x}, ["r"])["r"]
    np.testing.assert_allclose(found, np.logaddexp(0, x), rtol=1e-15)


@pytest.mark.parametrize(
    ("body", "message", "marked"),
    [
        ("let a = b\nlet b = 1.0", "used before it is bound", "b"),
        ("let v = 1.0", "bound twice", None),
        ("let a = epx(v)", "did you mean 'exp'", "epx(v)"),
        ("let a = pow(v)", "takes 2 arguments", "pow(v)"),
        ("let a = v[3]", "no entry 3", "3"),
        ("let a = v[0, 1]", "too many indices", "v[0, 1]"),
        ("let a = v[int(v[0])]", "depends on a latent", "int(v[0])"),
        ("let a = factor v : G in 1.0", "already in use", None),
        ("let a = factor k : K in {0 -> 1.0}", "must be 0 to 1", None),
        ("let a = factor i : Rsp in 1.0", "did you mean 'Resp'", None),
        ("sample u : K <- Normal(0.0, 1.0)\nlet a = u + v", "cannot combine", None),
        ("score s = v", "a score is a scalar", "v"),
        ("sample u <- Norml(0.0, 1.0)", "did you mean 'Normal'", None),
        ("sample u <- Normal(loc=0.0, sd=1.0)", "no argument 'sd'", "sd=1.0"),
        ("sample u <- Normal(0.0)", "needs scale", None),
        ("sample u <- Normal(0.0, -1.0)", "must be positive", "-1.0"),
        ("sample u <- Uniform(2.0, 1.0)", "less than 'high'", None),
        ("observe y : Resp <- Normal(loc=v, scale=1.0)", "'loc' is a vector of 3", "loc=v"),
    ],
)
def test_a_wrong_program_is_refused_without_data(body, message, marked):
    with pytest.raises(SourceError, match=message) as raised:
        build(body, None)
    span = raised.value.span
    assert span.line > 4
    assert marked in (None, span.text[span.start : span.end])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("observe y : Resp <- Bernoulli(probs=0.5)", "must be 0 or 1, but is 3 in row 4"),
        ("observe y : Resp <- Binomial(2, 0.5)", "in row 4"),
        ("observe y : Resp <- Categorical(logits=v)", "in row 4"),
        ("observe y : G <- Normal(0.0, 1.0)", "a vector of 4, but G has 3"),
        ("let a = v[y]", "no entry 3"),
        ("let a = v[w]", "no entry 0.2"),
        ("let a = yy", "no data was given for 'yy'"),
    ],
)
def test_data_that_does_not_fit_is_refused(body, message):
    with pytest.raises(QvrcError, match=message):
        build(body)


def test_host_names_leave_out_binders_and_steps():
    body = "let a = factor i : G in w[i] + v[i]\nobserve y : Resp <- Normal(loc=x, scale=1.0)"
    assert list(host_names(loads(source(LATENT + body, SIZES)))) == ["w", "x", "y"]


def test_only_scores_of_the_data_are_likelihood():
    model = build("""
        let mu = v[g]
        observe y : Resp <- Normal(loc=mu, scale=1.0)
        score weighted = sum(y * mu)
        score truncated = -sum(softplus(mu))
        score smooth = -sum(square(v - w))
    """)
    assert model.likelihood == {"weighted", "truncated"}
    assert list(model.prior().scores) == ["smooth"]
