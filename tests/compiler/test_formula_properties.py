"""Any formula compiles or is refused, any text stays text, and the output never varies."""

import os
import subprocess
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import qvrc
from qvrc.compiler.families import family_names
from qvrc.compiler.spec import parse_spec, read_spec
from qvrc.data.language import quote_name
from qvrc.data.table import read_table

SEEDED = settings(
    max_examples=int(os.environ.get("QVRC_EXAMPLES", 100)), derandomize=True, deadline=None
)
NAMES = "x z x dose sex g h mass count gappy id 0 1 2 . TRUE 'ctl' 1e308"
ATOMS = st.sampled_from(NAMES.split())
CALLS = """I log scale poly ns bs factor ordered relevel C ifelse c mean offset phylo gr meta_V
    cbind as.numeric pmin sd"""
SIGNS = "+ + + + * * : : - / ^ %in% | || > == & ,"
OPERATORS = st.sampled_from(SIGNS.split())
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, OPERATORS, inner),
        st.builds("({} | {})".format, inner, inner),
        st.builds("({})".format, inner),
        st.builds("-{}".format, inner),
        st.builds("{}({})".format, st.sampled_from(CALLS.split()), inner),
        st.builds("{}({}, {})".format, st.sampled_from(CALLS.split()), inner, inner),
    ),
    max_leaves=6,
)
TERMS = """x; dose*z; 0; poly(z, 2); gappy; offset(z); (1 | g); (x | h); (sex || h); (1 | p | g);
    (1 | g/h); meta_V(v); mass; sex"""
SUMS = st.lists(st.sampled_from(TERMS.split(";")), min_size=1, max_size=3).map(" + ".join)
RESPONSES = {
    "bernoulli": "hit",
    "categorical": "dose",
    "cumulative": "rating",
    **dict.fromkeys(["binomial", "beta_binomial"], "cbind(k, n)"),
    **dict.fromkeys(["beta", "zero_one_inflated_beta"], "prop"),
}


@pytest.fixture(scope="module")
def table(tables):
    return read_table(tables / "data.csv")


def compiles_or_is_refused(spec, table, **options):
    try:
        text = qvrc.formula_to_qvr(spec, table, **options)
    except qvrc.QvrcError:
        return
    module = qvrc.check(text)
    assert all(np.isfinite(array).all() for array in qvrc.host_data(text, table).values())
    assert parse_spec(str(read_spec(module))) == read_spec(module)


@SEEDED
@given(st.text("xy ~+-*:^|()`'\"01.,=#\n\\%é", max_size=14))
def test_any_text(table, text):
    compiles_or_is_refused(f"y ~ {text}", table)


@SEEDED
@given(st.one_of(st.just("y"), st.just("y"), EXPRESSIONS), EXPRESSIONS)
def test_any_expression(table, left, right):
    compiles_or_is_refused(f"{left} ~ {right}", table, missing="drop")


@SEEDED
@given(
    st.sampled_from(family_names()),
    st.sampled_from(["", " | weights(w)"]),
    SUMS,
    st.one_of(
        st.just("sigma ~ 1"),
        st.builds("{} ~ {}".format, st.sampled_from(["sigma", "zi", "hu", "sd(g)"]), SUMS),
    ),
    st.sampled_from(["drop", "impute", "mask"]),
    st.sampled_from(["noncentered", "centered"]),
)
def test_any_model(table, family, addition, right, second, missing, form):
    spec = f"bf({RESPONSES.get(family, 'n')}{addition} ~ {right}, {second})"
    compiles_or_is_refused(spec, table, family=family, missing=missing, reparameterize=form)


TEXT = st.one_of(
    st.sampled_from(
        ["mu", "sigma", "eta", "i", "j", "Resp", "in", "#{", "}#", "a/b", "chain", "T"]
    ),
    st.text(min_size=1, max_size=6).filter(
        lambda text: text.strip() == text and text not in ("NA", ".")
    ),
)


@settings(SEEDED, max_examples=SEEDED.max_examples // 2)
@given(
    st.lists(TEXT, min_size=4, max_size=4, unique=True),
    st.lists(TEXT, min_size=3, max_size=3, unique=True),
)
def test_any_names_and_levels(compiled, names, levels):
    levels = sorted({unicodedata.normalize("NFC", f"{level}x") for level in levels})
    assume(len(levels) == 3)
    y, x, f, g = map(quote_name, names)
    columns = [levels * 4, np.arange(12.0) ** 2, sorted(levels * 4), levels[:2] * 6]
    data = dict(zip(names, columns, strict=True))
    model = compiled(f"{y} ~ {x} + {f} + (1 | {g})", data, family="categorical")
    assert model.model().values["logits"].shape == (12, 3)
    assert (f"mu[{levels[2]}]", f + levels[1]) in model.names
    assert tuple(levels[:2]) in model.bind().labels.values()


@pytest.mark.parametrize(
    "right, message",
    [
        ("x + " * 20_000 + "x", "limit is 50,000"),
        ("(" * 5_000 + "x" + ")" * 5_000, "nested more than 32"),
        ("-" * 5_000 + "x", "nested more than 32"),
        ("x^" * 5_000 + "2", "nested more than 32"),
        ("*".join(f"I(x + {i})" for i in range(60)), "1,000 terms"),
        ("bs(x, 20):bs(z, 20):bs(v, 20)", "limit is 1,000"),
        ("(poly(x, 9):poly(z, 9) | g)", "limit is 64"),
        ("poly(x, 1e9)", "from 1 to 25"),
    ],
    ids=lambda text: text[:12],
)
def test_limits(table, right, message):
    with pytest.raises(qvrc.QvrcError, match=message):
        qvrc.formula_to_qvr(f"y ~ {right}", table)


def test_a_long_formula_within_the_limits(table):
    text = qvrc.formula_to_qvr("y ~ I(" + "x + " * 5_000 + "z)", table)
    assert len(qvrc.host_data(text, table)) == 2


def test_emit_gives_the_same_bytes_and_imports_no_sampler(tables, tmp_path):
    script = """import sys, qvrc
sys.stdout.buffer.write(qvrc.formula_to_qvr(sys.argv[1], sys.argv[2], family="nbinom2").encode())
assert not {"jax", "numpyro", "pandas", "scipy", "xarray"} & sys.modules.keys()"""
    spec = "bf(count ~ dose*sex + poly(x, 2) + (z | p | g) + (1 | h:sex), zi ~ (1 | p | g))"
    outputs = [
        subprocess.run(
            [sys.executable, "-c", script, spec, tables / "data.csv"],
            env=os.environ | {"PYTHONHASHSEED": seed, "LC_ALL": locale},
            cwd=folder,
            capture_output=True,
            check=True,
        ).stdout
        for seed, locale, folder in (("1", "C", tables), ("2", "C.UTF-8", tmp_path))
    ]
    assert outputs[0] == outputs[1]
