"""What the parser reads, what it refuses, and what the printer makes of it."""

import pytest

from qvrc import SourceError, loads, module_to_source
from qvrc.qvr import tree
from qvrc.qvr.parser import MAX_NESTING, parse_distribution
from qvrc.qvr.printer import print_distribution, print_expr

a, b, c = map(tree.Name, "abc")
i_in_g = tree.Binder("i", "G")


def program(*steps, top="object Resp : FinSet 3", header="program m : Resp -> Resp"):
    body = "".join(f"    {step}\n" for step in steps)
    return f"{top}\n\n{header}\n{body}    return y\n\nexport m\n"


def expression(text):
    return loads(program(f"let y = {text}")).program.steps[0].value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - c", (a - b) - c),
        ("a + (b + c)", a + (b + c)),
        ("a / (b * c)", a / (b * c)),
        ("(a + b) * c", (a + b) * c),
        ("((a + b) * c - a) / b", ((a + b) * c - a) / b),
        ("-a * b", (-a) * b),
        ("-(a * b)", -(a * b)),
        ("a - -b", a - (-b)),
        ("-(-a)", -tree.Negate(a)),
        ("a + 1 <= b", tree.Binary("<=", a + 1, b)),
        ("a[b, 0]", a.at(b, 0)),
        ("pow(a, 1e-05)", tree.call("pow", a, 1e-5)),
        ("[a, 2.0]", tree.ListOf((a, tree.Number(2.0)))),
        ("a -> a + b", tree.Lambda("a", a + b)),
        ("factor i : G in a + b", tree.Factor((i_in_g,), a + b)),
        ("(factor i : G in a) + b", tree.Factor((i_in_g,), a) + b),
        ("factor i : G in {0 -> a, 1 -> b}", tree.Cases(i_in_g, ((0, a), (1, b)))),
    ],
)
def test_expression_and_its_canonical_text(text, expected):
    assert expression(text) == expected
    assert print_expr(expected) == text


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("((a))+(b*c)", "a + b * c"),
        ("a<-b", "a < -b"),
        ("2*factor i:G in a+b", "2 * (factor i : G in a + b)"),
        ("1.+.5+1E3+007", "1.0 + 0.5 + 1000.0 + 7"),
        ("f(\n        a,\n        b,\n    )", "f(a, b)"),
        ("sample + in + factors + let", "sample + in + factors + let"),
    ],
)
def test_other_spellings(text, canonical):
    assert print_expr(expression(text)) == canonical


def test_draws():
    text = program(
        "sample z : G <- Normal(0, -1.5) [over=K]",
        "sample w : G * K <- Categorical(probs=[0.25, 0.75])",
    )
    z, w = loads(text).program.steps
    assert (z.objects, z.over, w.objects, w.over) == (("G",), "K", ("G", "K"), None)
    assert [argument.keyword for argument in z.distribution.arguments] == [None, None]
    assert module_to_source(loads(text)) == text


def test_a_distribution_alone():
    assert print_distribution(parse_distribution(" Normal( 0,scale = s )")) == "Normal(0, scale=s)"
    with pytest.raises(SourceError, match="--prior:1:14"):
        parse_distribution("Normal(0, 1) x", "--prior")


UNTIDY = """

# about the file


#! about the object
object A,B:FinSet 2 # both
program m:A->A # header

  #{ over
     two lines }#
  let y=1+#{ inside }#2 #{ one }# # two



  # last
  return (y,)
# exported
export m
# qvrc: {"label": "é #{ \\""}

"""
TIDY = """# about the file

#! about the object
object A : FinSet 2  # both
object B : FinSet 2

program m : A -> A  # header
    #{ over
     two lines }#
    #{ inside }#
    let y = 1 + 2  #{ one }# # two

    # last
    return y

# exported
export m

# qvrc: {"label": "é #{ \\""}
"""


@pytest.mark.parametrize("text", [UNTIDY, TIDY, "\ufeff" + UNTIDY.replace("\n", "\r\n")])
def test_comments_are_kept(text):
    assert module_to_source(loads(text)) == TIDY


def test_the_two_parts_make_the_whole():
    module = loads(TIDY)
    halves = [module_to_source(module, part) for part in ("declarations", "body")]
    assert "\n".join(halves) == TIDY
    assert "object" not in halves[1]


def test_a_line_break_in_a_comment_cannot_become_code():
    module = loads(program())
    noted = tree.Module(module.objects, module.program, module.export, ("# a\nexport b",))
    assert loads(module_to_source(noted)).closing == ("# a export b",)


def test_a_sum_of_thousands_of_terms():
    text = program("let y = " + " + ".join(f"b{n} * x" for n in range(3000)))
    module = loads(text)
    assert module_to_source(module) == text
    assert module == loads(text)
    assert module != loads(text.replace("b0 ", "c0 "))


@pytest.mark.parametrize("opening", ["exp(", "-(", "a * (", "(factor i : G in "])
def test_nesting_has_a_limit(opening):
    def nested(depth):
        return opening * depth + "a" + ")" * depth

    deepest = expression(nested(MAX_NESTING - 1))
    assert expression(print_expr(deepest)) == deepest
    with pytest.raises(SourceError, match=f"limit of {MAX_NESTING}"):
        expression(nested(3000))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (program(top="morphism f : A -> B"), "'morphism' declarations"),
        (program(top="define f = g >> h"), "'define' declarations"),
        (program(top="#[inline]"), "pragmas"),
        (program(top="#![strict]"), "pragmas"),
        (program(top="object A : Real 3"), "'Real' objects"),
        (program(top="object A : {x, y}"), "enumerated objects"),
        (program(top="object A : FinSet n"), "sizes given by name"),
        (program(top="object A : FinSet 2 + B"), "object expressions"),
        (program(top="object A : B * C"), "object expressions"),
        (program(header="program m(s) : A -> A"), "program parameters"),
        (program(header="program m : A * B -> A"), "object expressions"),
        (program(header="program m : A -> A [effects=[Sample]]"), "options on a program"),
        (program("marginalize z : K <- Categorical(p)"), "'marginalize' steps"),
        (program("let y <- f(x)"), "calls of computations"),
        (program("sample (u, v) <- Normal(0, 1)"), "tuple patterns"),
        (program("sample u <- kernel"), "draws from a morphism"),
        (program("sample u : FinSet 3 <- Normal(0, 1)"), "objects written in place"),
        (program("sample u : G <- Normal(0, 1) [iid_over=K]"), "the option 'iid_over'"),
        (program("sample u : G <- Normal(0, 1) [over=[K, L]]"), "beyond one 'over'"),
        (program("observe y : G <- Normal(0, 1) [via=g]"), "options on 'observe'"),
        (program("sample u <- Restrict(Normal(0, 1), 0, 1)"), "argument of another"),
        (program("let y = not a"), "'not'"),
        (program("let y = not(a)"), "'not'"),
        (program("let y = not -a"), "'not'"),
        (program("let y = true"), "'true'"),
        (program("let y = unit"), "'unit'"),
        (program("let y = a && b"), "'&&'"),
        (program("let y = a % b"), "'%'"),
        (program('let y = "text"'), "strings"),
        (program("let y = a.sum()"), "method calls"),
        (program("let y = (a, b)"), "tuples"),
        (program("let y = (f(a), b)"), "tuples"),
        (program().replace("return y", "return (a: y)"), "labelled returns"),
        (program().replace("export m", "export m >> n"), "morphism expressions"),
        (program() + program(), "several programs"),
    ],
)
def test_other_qvr_is_refused_by_name(text, named):
    with pytest.raises(SourceError, match="qvrc does not run") as caught:
        loads(text)
    assert named in caught.value.message


@pytest.mark.parametrize(
    ("step", "marked", "said"),
    [
        ("smaple u <- Normal(0, 1)", "smaple", "did you mean 'sample'?"),
        ("sampleu <- Normal(0, 1)", "sampleu", "did you mean 'sample'?"),
        ("sample u ~ Normal(0, 1)", "~", "'<-'"),
        ("sample u <- Normal(0, 2 * s)", "2 * s", "'let'"),
        ("sample u <- Normal(0, s[G])", "s[G]", "'let'"),
        ("let y = a b", "b", "an operator"),
        ("let y = exp(a", "\n", "')'"),
        ("let y = a +", "\n", "an expression"),
        ("let y = a ** 2", "*", "pow("),
        ("let y = - -a", "-", "-(-x)"),
        ("let y = exp(a)[0]", "[", "only a name"),
        ("let y = mom.iq", ".iq", "a name cannot hold"),
        ("let y = größe", "ö", "a name cannot hold"),
        ("let y = 1e999", "1e999", "finite"),
        ("let y = " + "9" * 5000, "9" * 5000, "18 digits"),
        ("let y = 1 #{ open", "#{", "never closed"),
        ("let y = factor i : G, j : H in {0 -> a}", "j : H", "one binder"),
    ],
    ids=lambda value: value[:30],
)
def test_a_slip_has_a_place_and_a_way_out(step, marked, said):
    with pytest.raises(SourceError) as caught:
        loads(program(step), "m.qvr")
    span = caught.value.span
    assert (span.origin, span.line, span.text[span.start : span.end]) == ("m.qvr", 4, marked)
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no program"),
        (program().replace("export m", ""), "export m"),
        (program().replace("    return y\n", ""), "'return'"),
        ("program m : A -> A\n    let y = 1\n", "end of file"),
        (program().replace("    return", "return"), "not indented"),
        (program(top="object A : FinSet 0"), "at least 1"),
    ],
)
def test_an_incomplete_file(text, said):
    with pytest.raises(SourceError, match=said):
        loads(text)
