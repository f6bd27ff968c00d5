"""Hand-written programs, one for each kind of structure that the passes must handle."""

import re

import numpy as np

from qvrc.ir.elaborate import elaborate
from qvrc.qvr.parser import loads

ROWS = 40
_SIZES = {"Resp": ROWS, "G": 6, "H": 4, "Top": 2, "Two": 2, "Three": 3, "Cell": 12, "Edge": 7}
_LINE = """
    sample a <- Normal(loc=1.0, scale=3.0)
    sample b <- Normal(loc=0.0, scale=2.0)
    sample s <- HalfNormal(scale=1.0)
    sample z : G <- Normal(loc=0.0, scale=1.0)
"""
_SECOND = """
    sample t <- Exponential(rate=2.0)
    sample u : {} <- Normal(loc=0.0, scale=1.0)
"""
_GAUSSIAN = """
    sample sigma <- HalfCauchy(scale=2.0)
    let mu = a + b * x + {}
    observe y : Resp <- Normal(loc=mu, scale=sigma)
"""
_SLOPES = """
    sample L : Two <- LKJCholesky(concentration=2.0)
    let slope = t * (L[1, 0] * z + L[1, 1] * u)
"""

BODIES = {
    "intercepts": _LINE + _GAUSSIAN.format("s * z[g] + offset"),
    "slopes": _LINE + _SECOND.format("G") + _SLOPES + _GAUSSIAN.format("s * z[g] + slope[g] * x"),
    "nested": _LINE + _SECOND.format("Top") + _GAUSSIAN.format("s * z[g] + t * u[top] * x"),
    "crossed": _LINE + _SECOND.format("H") + _GAUSSIAN.format("s * z[g] + t * u[h] * x"),
    "nearly nested": _LINE + _SECOND.format("Cell") + _GAUSSIAN.format("s * z[g] + t * u[cell]"),
    "centred": """
        sample a <- Normal(loc=1.0, scale=3.0)
        sample b <- Normal(loc=0.0, scale=2.0)
        sample c <- Normal(loc=0.0, scale=1.0)
        sample s <- HalfNormal(scale=1.0)
        let mean = c * by_group
        sample alpha : G <- Normal(loc=mean, scale=s)
    """
    + _GAUSSIAN.format("alpha[g]"),
    "modelled sd": _LINE
    + "sample c <- Normal(loc=0.0, scale=1.0)\n"
    + _GAUSSIAN.format("s * exp(c * x) * z[g]"),
    "tree": _LINE
    + _SECOND.format("Edge")
    + "let walk = cumsum(tour_weight * u[tour_edge])\n"
    + _GAUSSIAN.format("s * z[g] + t * walk[tip]"),
    "tree alone": _LINE.replace("z : G", "z : Edge")
    + "let walk = cumsum(tour_weight * z[tour_edge])\n"
    + _GAUSSIAN.format("s * walk[tip]"),
    "tree with slopes": (_LINE + _SECOND.format("G")).replace(": G", ": Edge")
    + "let walk = cumsum(tour_weight * z[tour_edge])\n"
    + "let slopes = cumsum(tour_weight * u[tour_edge])\n"
    + _GAUSSIAN.format("s * walk[tip] + t * slopes[tip] * x"),
    "range": _LINE
    + "sample t <- Gamma(concentration=2.0, rate=2.0)\n"
    + "let field = factor i : G in sum(basis[i] * (pow(spectrum, t) * z))\n"
    + _GAUSSIAN.format("s * field[g]"),
    "range with slopes": _LINE
    + _SECOND.format("G")
    + "let field = factor i : G in sum(basis[i] * (pow(spectrum, t) * z))\n"
    + "let slopes = factor i : G in sum(basis[i] * (pow(spectrum, t) * u))\n"
    + _GAUSSIAN.format("s * field[g] + slopes[g] * x"),
    "binary": """
        sample a <- StudentT(df=3.0, loc=0.0, scale=2.5)
        sample s <- HalfNormal(scale=1.0)
        sample z : G <- Normal(loc=0.0, scale=1.0)
        let p = sigmoid(a + s * z[g])
        observe yes : Resp <- Bernoulli(probs=p)
    """,
    "location and scale": _LINE
    + _SECOND.format("G")
    + _SLOPES
    + """
        sample c <- Normal(loc=0.0, scale=1.0)
        let mu = a + b * x + s * z[g]
        let sigma = exp(c + slope[g])
        observe y : Resp <- Normal(loc=mu, scale=sigma)
    """,
    "categorical": """
        sample a : Two <- Normal(loc=0.0, scale=2.0)
        sample s : Two <- HalfNormal(scale=1.0)
        sample z : Cell <- Normal(loc=0.0, scale=1.0)
        let alpha = factor k : Two, j : G in s[k] * z[j * 2 + k]
        let eta = factor k : Two in a[k] * x + alpha[k, g]
        let logits = factor i : Resp in [0.0, eta[0, i], eta[1, i]]
        observe kind : Resp <- Categorical(logits=logits)
    """,
    "bounds": """
        sample top <- TruncatedNormal(mu=2.0, sigma=1.0, low=0.5, high=1000000.0)
        sample sigma <- Uniform(low=0.1, high=top)
        sample p <- Beta(concentration1=2.0, concentration0=3.0)
        sample L : Three <- LKJCholesky(concentration=1.5)
        let mu = p + L[2, 1]
        observe y : Resp <- Normal(loc=mu, scale=sigma)
    """,
}


def data():
    """The last group has no rows."""
    rng = np.random.default_rng(1)
    g, x = rng.integers(5, size=ROWS), rng.normal(size=ROWS)
    return {
        "g": g,
        "x": x,
        "top": g // 3,
        "cell": np.r_[(2 * g[0] + 2) % 10, 2 * g[1:] + (x[1:] > 0)],  # but for one row, within g
        "h": rng.integers(4, size=ROWS),
        "y": 1 + x + rng.normal(size=6)[g] + 0.5 * rng.normal(size=ROWS),
        "yes": rng.integers(2, size=ROWS),
        "kind": rng.integers(3, size=ROWS),
        "offset": rng.normal(size=ROWS),
        "by_group": rng.normal(size=6),
        "tour_edge": np.array([0, 1, 1, 2, 2, 0, 3, 4, 4, 5, 5, 3, 6, 6]),
        "tour_weight": np.array([1, 2, -2, 1, -1, -1, 1, 1, -1, 3, -3, -1, 2, -2]) / 2,
        "tip": np.array([1, 3, 7, 9, 12])[g],
        "basis": rng.normal(size=(6, 6)),
        "spectrum": np.linspace(1, 0.3, 6),
    }


def source(body, sizes=_SIZES, result=None):
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    objects = "".join(f"object {name} : FinSet {size}\n" for name, size in sizes.items())
    steps = "".join(f"    {line}\n" for line in [*lines, f"return {result or lines[0].split()[1]}"])
    return f"{objects}program model : Resp -> Resp\n{steps}export model\n"


def build(body, inputs=None, sizes=_SIZES):
    return elaborate(loads(source(body, sizes)), data() if inputs is None else inputs)


def disguised(body):
    """With other names, the first two latents swapped, and the mean's terms in reverse."""
    lines = [line.strip() for line in body.splitlines() if line.strip()]
    lines[:2] = lines[1::-1] if "top" not in lines[0] else lines[:2]
    lines = [
        "let mu = " + " + ".join(line[9:].split(" + ")[::-1]) if line.startswith("let mu") else line
        for line in lines
    ]
    names = {
        "a": "sigma_q",
        "b": "z_1",
        "s": "beta",
        "z": "intercept",
        "mu": "noise",
        "sigma": "eta",
    }
    return re.sub(r"\b(\w+)\b(?!=)", lambda word: names.get(word[1], word[1]), "\n".join(lines))
