"""Trees from Newick and Nexus, in one form however their branches are rotated."""

import io
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import dendropy
from dendropy.dataio.nexusprocessing import NexusTokenizer

from qvrc.data.structures.phylogeny import Phylogeny
from qvrc.data.table import read_text
from qvrc.errors import QvrcError, listing, notes
from qvrc.files import origin as origin_of

_ULTRAMETRIC = 1e-3  # the spread of tip depths, over the height, that rounding may explain


def read_tree(source: Any, encoding: str | None = None) -> Phylogeny:
    """A tree from a file or, from Python, from Newick or Nexus text or a DendroPy tree."""
    origin = "the tree"
    if isinstance(source, dendropy.Tree):
        tree = source
    elif isinstance(source, str) and source.rstrip().endswith(";"):
        tree = _parse(source, origin)
    elif isinstance(source, str | os.PathLike):
        origin = origin_of(source)
        tree = _parse(read_text(source, encoding), origin)
    else:
        hint = "give the path of a Newick or Nexus file, or its text"
        raise QvrcError(f"a {type(source).__name__} is not a tree", hint=hint)
    phylogeny = _canonical(tree, origin)
    if not 0 < phylogeny.height < math.inf:
        raise QvrcError(f"{origin} has height {phylogeny.height:g}", hint="give branch lengths")
    shortest = phylogeny.tip_depths.min() / phylogeny.height
    if shortest < 1 - _ULTRAMETRIC:
        notes.info(
            f"{origin} is not ultrametric: its tips lie at {shortest:.3g} to 1 times its height, "
            "and their variances are in that proportion"
        )
    return phylogeny


def _parse(text: str, origin: str) -> dendropy.Tree:
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not text:
        raise QvrcError(f"{origin} is empty", hint="give a tree in Newick or Nexus format")
    nexus = text[:6].upper() == "#NEXUS"
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + text.count("(") + text.count("["))  # the reader recurses on each
    try:
        newick, names = _from_nexus(text[6:]) if nexus else (text, {})
        trees = list(islice(_from_newick(newick), 2)) if newick else []
    except Exception as error:  # on a broken file the reader also raises built-in errors
        raise _unreadable(error, origin, nexus) from None
    finally:
        sys.setrecursionlimit(limit)
    if len(trees) != 1:
        raise QvrcError(
            f"{origin} holds {'several trees' if trees else 'no tree'}",
            hint="save one tree, such as the consensus, by itself",
        )
    for tip in trees[0].leaf_node_iter():
        tip.label = names.get(tip.label, tip.label)
    return trees[0]


def _from_newick(text: str) -> Iterable[dendropy.Tree]:
    return dendropy.Tree.yield_from_files(
        [io.StringIO(text)],
        schema="newick",
        preserve_underscores=True,
        extract_comment_metadata=False,
        suppress_leaf_node_taxa=True,
    )


def _from_nexus(text: str) -> tuple[str, dict[str, str]]:
    """The Newick text of the first two trees, and the names that their tips stand for.

    DendroPy's own Nexus reader never returns from a block that is cut short.
    """
    trees: list[str] = []
    names: dict[str, str] = {}
    for command, *words in _commands(text):
        plain = [word for word, _ in words if word != ","]
        match command[0].upper():
            case "TAXLABELS":
                names = {str(n): name for n, name in enumerate(plain, 1)} | {n: n for n in plain}
            case "TRANSLATE":
                names = dict(zip(plain[::2], plain[1::2], strict=True))
            case "TREE" | "UTREE":
                written = [spelling for _, spelling in words]
                trees.append(" ".join(written[written.index("=") + 1 :]) + ";")
        if len(trees) == 2:
            break
    return "".join(trees), names


def _commands(text: str) -> Iterator[list[tuple[str, str]]]:
    """Each command's words, as they read and as they are written."""
    tokens = NexusTokenizer(io.StringIO(text), preserve_unquoted_underscores=True)
    words = []
    for word in tokens:
        if tokens.is_token_quoted:
            words.append((word, "'" + word.replace("'", "''") + "'"))
        elif word != ";":
            words.append((word, word))
        elif words:
            yield words
            words = []


def _unreadable(error: Exception, origin: str, nexus: bool) -> QvrcError:
    line, column = getattr(error, "line_num", None), getattr(error, "col_num", None)
    place = f" (line {line}, column {column})" if line and column and not nexus else ""
    cause = re.split(r"\n|\. ", getattr(error, "message", None) or "it is incomplete")[0][:200]
    return QvrcError(
        f"cannot read {origin} as {'Nexus' if nexus else 'Newick'}{place}: {cause}",
        hint="a tree looks like ((a:1,b:1):1,c:2); and a name with spaces needs single quotes",
    )


def _label(node: dendropy.Node) -> str:
    return ((node.taxon.label if node.taxon else node.label) or "").strip()


def _canonical(tree: dendropy.Tree, origin: str) -> Phylogeny:
    """Children go in the order of their first tip by name. The root's own edge is no branch."""
    first_tip: dict[dendropy.Node, str] = {}
    for node in reversed(list(tree.preorder_node_iter())):
        first_tip[node] = min((first_tip[c] for c in node.child_nodes()), default=_label(node))
    parents: list[int] = []
    lengths: list[float] = []
    tips = []
    pending = [(tree.seed_node, -1)]
    while pending:
        node, parent = pending.pop()
        children = sorted(node.child_nodes(), key=first_tip.__getitem__, reverse=True)
        pending += [(child, len(parents)) for child in children]
        parents.append(parent)
        lengths.append(_length(node, first_tip[node], origin) if parent >= 0 else 0.0)
        if not children:
            tips.append(first_tip[node])
    _check_tips(tips, origin)
    return Phylogeny(parents, lengths, tips)


def _length(node: dendropy.Node, tip: str, origin: str) -> float:
    length = node.edge.length
    if length is not None and 0 <= length < math.inf:
        return abs(float(length))
    branch = f"the branch to {tip!r}" if node.is_leaf() else f"a branch above {tip!r}"
    raise QvrcError(
        f"in {origin}, {branch} has {'no length' if length is None else f'length {length:g}'}",
        hint="every branch needs a length of zero or more, written with a decimal point; "
        "ape's compute.brlen() gives lengths to a bare topology",
    )


def _check_tips(tips: list[str], origin: str) -> None:
    if len(tips) < 2:
        raise QvrcError(f"{origin} has only one tip", hint="a tree looks like ((a:1,b:1):1,c:2);")
    counts = Counter(tips)
    if "" in counts:
        raise QvrcError(f"{origin} has a tip without a name", hint="name it or remove it")
    if repeated := [tip for tip, count in counts.items() if count > 1]:
        raise QvrcError(
            f"{origin} has more than one tip named {listing(map(repr, repeated))}",
            hint="give each tip its own name",
        )
