"""Random structures with their covariances, worked out densely from the definitions."""

import numpy as np


def random_tree(count, rng):
    """Newick with polytomies and uneven tips, its tips, and their shared path lengths."""
    clades = [(f"t{tip}", [tip]) for tip in range(count)]
    shared = np.zeros((count, count))
    while len(clades) > 1:
        rng.shuffle(clades)
        joined = [clades.pop() for _ in range(min(len(clades), rng.integers(2, 4)))]
        lengths = rng.uniform(0.1, 1, len(joined)).round(3)
        for (_, tips), length in zip(joined, lengths, strict=True):
            shared[np.ix_(tips, tips)] += length
        text = ",".join(f"{t}:{length}" for (t, _), length in zip(joined, lengths, strict=True))
        clades.append((f"({text})", [tip for _, tips in joined for tip in tips]))
    return clades[0][0] + ";", [f"t{tip}" for tip in range(count)], shared / shared.max()


def random_pedigree(count, rng):
    """An inbred pedigree with selfing and unknown parents, and A by the tabular method."""
    ids = [f"t{member}" for member in range(count)]
    table = {"id": ids, "dam": [None] * count, "sire": [None] * count}
    related = np.zeros((count, count))
    for child in range(count):
        parents = []
        for side in "dam", "sire":
            if child > 3 and rng.random() < 0.9:
                parents.append(rng.integers(max(0, child - 8), child))
                table[side][child] = ids[parents[-1]]
        related[child, :child] = related[:child, child] = related[parents, :child].sum(axis=0) / 2
        related[child, child] = 1 + (related[*parents] / 2 if len(parents) == 2 else 0)
    return table, ids, related


def random_sites(count, rng):
    """A table of coordinates, its labels, and the distances."""
    ids, points = [f"t{site}" for site in range(count)], rng.uniform(0, 10, (count, 2)).round(3)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    return {"site": ids, "x": points[:, 0], "y": points[:, 1]}, ids, distances


def random_covariance(count, rng):
    loadings = rng.normal(size=(count, 3))
    return [f"t{level}" for level in range(count)], (loadings @ loadings.T + np.eye(count)) / 4


def block_covariance(count, rng):
    """Pairs of rows that share a control group."""
    sd = rng.uniform(0.2, 0.6, count)
    correlation = np.kron(np.eye(count // 2), [[1, 0.5], [0.5, 1]])
    return [f"t{level}" for level in range(count)], correlation * np.outer(sd, sd)
