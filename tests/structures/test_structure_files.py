"""Reading trees, pedigrees, coordinates and matrices, and choosing among them."""

import numpy as np
import pandas as pd
import pytest
from dense import random_covariance, random_pedigree, random_sites
from hypothesis import given, settings
from hypothesis import strategies as st

from qvrc.compiler.markers import Structures, Symbol
from qvrc.data.recipe import Grouping
from qvrc.data.structures.labelled import read_pedigree, read_sites
from qvrc.data.structures.matrix import Covariance, SamplingCovariance
from qvrc.data.structures.matrix_files import find_matrix, read_matrix
from qvrc.data.structures.tree_files import read_tree
from qvrc.errors import QvrcError
from qvrc.options import ModelOptions

TREE = "((a:1,b_c:1):2,d:3);"
NEXUS = """#NEXUS
[R-package APE]
BEGIN TAXA; DIMENSIONS NTAX = 3; TAXLABELS a b_c d; END;
BEGIN TREES;
  TRANSLATE 1 d, 2 b_c, 3 a;
  TREE * UNTITLED = [&R] (1:3,(2:1,3:1):2);
END;
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="structure.txt"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        "(d:3,(b_c:1,a:1):2);",
        "\ufeff((a:1,\r\n 'b_c':1e0)98:2.0, d:3)root:0.5;\r\n",
        "[&R] ((a[&rate={1,2}]:1,b_c:1)[&posterior=1]:2,d:3);",
        NEXUS,
        NEXUS.lower().replace("\n", "\r\n"),
    ],
)
def test_spellings_of_one_tree(saved, text):
    assert read_tree(saved(text)).stored() == read_tree(TREE).stored()


def test_a_tip_is_found_with_spaces_for_underscores():
    spaced, plain = (read_tree(TREE).arrays([name, "d"]) for name in ("b c", "b_c"))
    assert all(np.array_equal(spaced[role], plain[role]) for role in plain)


def test_absent_species_are_listed():
    with pytest.raises(QvrcError, match="lacks 2 of .*'A', 'e'.*did you mean 'a'"):
        read_tree(TREE).arrays(["A", "d", "e"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("((a:1,b:1):1,c:2", "cannot read .* as Newick"),
        ("((a,b),c);", "no length"),
        ("((a:1,b:-1):1,c:2);", "'b' has length -1"),
        ("((a:1,b:nan):1,c:2);", "'b' has length nan"),
        ("((a:0,b:0):0,c:0);", "height 0"),
        ("((a:1,a:1):1,c:2);", "more than one tip named 'a'"),
        ("((a:1,:1):1,c:2);", "without a name"),
        ("((a:0,5,b:0,5):1,c:2);", "decimal point"),
        ("(Homo sapiens:1,b:1);", "single quotes"),
        (TREE + "\n" + TREE, "several trees"),
        ("#NEXUS\nBEGIN TREES;\nEND;", "no tree"),
    ],
)
def test_faulty_trees(saved, text, message):
    with pytest.raises(QvrcError, match=message):
        read_tree(saved(text))


PIECES = [*"((),,::;'[] \nab1-", "0.5", "1e999", "#NEXUS", "BEGIN TREES;", "END;", "TRANSLATE", "="]


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.sampled_from([TREE, NEXUS]), st.data())
def test_a_damaged_tree_is_read_or_refused_clearly(text, data):
    start = data.draw(st.integers(0, len(text)))
    end = data.draw(st.integers(start, len(text)))
    patch = "".join(data.draw(st.lists(st.sampled_from(PIECES), max_size=4)))
    try:
        tree = read_tree(text[:start] + patch + text[end:] + ";")
    except QvrcError as error:
        assert error.message
    else:
        assert np.isfinite(tree.arrays(tree.tips)["tour_weight"]).all()


def test_the_order_of_rows_and_columns_changes_nothing():
    rng = np.random.default_rng(0)

    def shuffled(frame):
        return frame.sample(frac=1, random_state=1).sample(frac=1, axis=1, random_state=2)

    labels, covariance = random_covariance(12, rng)
    for frame, read in [
        (pd.DataFrame(random_pedigree(30, rng)[0]), lambda t: read_pedigree(t, "id")),
        (pd.DataFrame(random_sites(12, rng)[0]), lambda t: read_sites(t, "site", None, None)),
        (pd.DataFrame(covariance, labels, labels), lambda t: Covariance(read_matrix(t))),
    ]:
        assert read(shuffled(frame)).stored() == read(frame).stored()


@pytest.mark.parametrize(
    "text",
    [
        "id,dam,sire\n3,1,2\n1,NA,NA\n2,1,NA\n",
        "Sire;ID;Dam;sex\n0;1;0;F\n0;2;1;M\n2;3;1;F\n",
        "bird,mother,father\n1,,\n2,1.0,\n3,1.0,2.0\n",
    ],
)
def test_spellings_of_one_pedigree(saved, text):
    expected = {"ids": ["1", "2", "3"], "dams": [-1, 0, 0], "sires": [-1, -1, 1]}
    assert read_pedigree(saved(text), "bird").stored() == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,,\na,,\n", "'a' is repeated, in rows 1, 2"),
        ("a,,\n,a,\n", "'id' has no value in row 2"),
        ("a,,\nb,c,\n", "dam 'c' in row 2 .* no row of its own"),
        ("a,c,\nb,a,\nc,,b\nd,a,\n", "cycle: 'a' .* 'a', 'c', 'b', 'a'"),
        ("a,a,\nb,,\n", "cycle"),
        ("0,,\n1,0,\n", "unknown parent but is also an id"),
        ("a,,\n", "two or more"),
        ("a0,,\n" + "".join(f"a{n + 1},a{n},\n" for n in range(600)), "limit of 500 generations"),
    ],
)
def test_faulty_pedigrees(saved, rows, message):
    with pytest.raises(QvrcError, match=message):
        read_pedigree(saved("id,dam,sire\n" + rows), "id")


@pytest.mark.parametrize(
    "text",
    [
        "plot,x,y\na,0,1\nb,2.5,3\n",
        '"","u","v"\n"a",0,1\n"b",2.5,3\n',
        '"","name","u","v"\n"1","b",2.5,3\n"2","a",0,1\n',
        "height,northing,easting,plot\n7,1,0,a\n8,3,2.5,b\n9,1,0,a\n",
    ],
)
def test_spellings_of_one_map(saved, text):
    expected = {"labels": ["a", "b"], "x": [0, 2.5], "y": [1, 3], "range": None}
    assert read_sites(saved(text), "plot", None, None).stored() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n0,1\n2,3\n", "cannot tell the sites"),
        ("plot,u,v,w\na,0,1,2\nb,2,3,4\n", "cannot tell the sites"),
        ("plot,x,y\na,0,1\na,2,3\n", "'a' is in two places"),
        ("plot,x,y\na,0,1\nb,NA,3\n", "'x' has no value in row 2"),
        ("plot,x,y\na,0,1\nb,0,1\n", "same coordinates"),
        ("plot,x,y\na,0,1\nc,2,1\n", "lacks 1 .*'b'"),
    ],
)
def test_faulty_maps(saved, text, message):
    with pytest.raises(QvrcError, match=message):
        read_sites(saved(text), "plot", None, None).arrays(["a", "b"])


@pytest.mark.parametrize(
    "text",
    [
        "id,a,b\na,1,0.5\nb,0.5,2\n",
        '"","b","a"\n"a",0.5,1\n"b",2,0.5\n',
        '"a" "b"\n"a" 1 0.5\n"b" 0.5 2\n',
        "b;a\n2;0,5\n0,5;1\n",
        "a,id,b\n1,a,0.5\n0.5,b,2\n",
    ],
)
def test_spellings_of_one_matrix(saved, text):
    matrix = read_matrix(saved(text))
    assert (matrix.labels, matrix.entries.tolist()) == (["a", "b"], [[1, 0.5], [0.5, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,a,b\na,1,0.5\nb,0.4,2\n", "not symmetric: row 'a' has 0.5 under 'b'"),
        ("id,a,b\na,1,2\nb,2,1\n", "not positive definite, as the row of 'b'"),
        ("id,a,b\na,1,1\nb,1,1\n", "not positive definite"),
        ("id,a,b\na,1,0\nc,0,1\n", "rows 'c' have no column"),
        ("id,a,b\na,1,0\na,0,1\n", "more than one row for 'a'"),
        ("id,a,b,c\na,1,0,0\nb,0,1,0\n", "not square"),
        ("id,a\na,1\nb,0\n", "not square"),
        ("id,a,b\na,1,\nb,0,1\n", "'b' has no value in row 1"),
    ],
)
def test_faulty_matrices(saved, text, message):
    with pytest.raises(QvrcError, match=message):
        Covariance(read_matrix(saved(text)))


def test_a_sampling_covariance_may_be_singular_but_not_indefinite():
    assert SamplingCovariance(read_matrix((["a", "b"], np.ones((2, 2))))).entries.sum() == 4
    with pytest.raises(QvrcError, match="not positive semidefinite in the rows of 'a', 'b'"):
        SamplingCovariance(read_matrix((["a", "b"], [[1, 2], [2, 1]])))


def test_a_program_takes_only_the_matrix_that_it_was_emitted_with():
    stored = {"digest": "sha256-0", "name": "K"}
    with pytest.raises(QvrcError, match="only its digest.*--matrix K=FILE"):
        find_matrix(stored, {})
    with pytest.raises(QvrcError, match="not the one"):
        find_matrix(stored, {"K": (["a"], [[1.0]])})


def ask(*terms, **options):
    structures = Structures(ModelOptions(**options), lambda name: name)
    grouping = Grouping("g_idx", ("g",), {"g": ("a", "d")})
    fields = [structures.field(marker, arguments, "g", grouping) for marker, arguments in terms]
    structures.finish()
    return fields


MATRIX = (["a", "d"], np.diag([4.0, 9.0]))


def test_terms_that_name_one_structure_share_a_field(saved):
    terms = [("phylo", {}), ("phylo", {"tree": Symbol("t")}), ("phylo", {"tree": str(saved(TREE))})]
    bare, named, quoted = ask(*terms, tree=TREE)
    assert bare is named is not quoted


def test_the_name_of_a_matrix_says_whether_it_is_a_precision():
    related, inverse = ask(("animal", {}), ("relmat", {}), matrix={"A": MATRIX, "Q": MATRIX})
    np.testing.assert_allclose(np.diag(related.arrays["cholesky"]), [2, 3])
    np.testing.assert_allclose(np.diag(inverse.arrays["cholesky"]), [1 / 2, 1 / 3])


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ([("phylo", {})], {}, "needs its tree.*--tree FILE"),
        ([], {"tree": TREE}, "--tree is given, and no term uses it"),
        ([("phylo", {"tre": Symbol("t")})], {"tree": TREE}, "did you mean 'tree'"),
        ([("phylo", {"tree": Symbol(name)}) for name in "st"], {"tree": TREE}, "both s and t"),
        ([("relmat", {"K": Symbol("K"), "Q": Symbol("Q")})], {}, "both K and Q"),
        ([("relmat", {"K": Symbol("G")})], {"matrix": {"H": MATRIX}}, "--matrix G=FILE"),
        ([("relmat", {})], {"matrix": {"G": MATRIX, "H": MATRIX}}, "say which"),
        ([("relmat", {})], {"matrix": {None: np.eye(2)}}, "no labels"),
        ([("spatial", {"range": 0.0})], {}, "positive number"),
    ],
)
def test_structures_that_are_absent_spare_or_unclear(terms, options, message):
    with pytest.raises(QvrcError, match=message):
        ask(*terms, **options)
