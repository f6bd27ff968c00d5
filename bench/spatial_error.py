"""How far the field of `spatial()` with an estimated range is from the exponential kernel.

Run as `python -m bench.spatial_error`. The table is that of docs/structures.md.
"""

import numpy as np

from qvrc.data.structures.sites import ANGLE_POWER, Sites

SITES = 500


def _errors(points: np.ndarray) -> tuple[float, float, float]:
    """Vectors a site, and the worst covariance error and divergence over the ranges."""
    labels = [str(site) for site in range(len(points))]
    sites = Sites(labels, *points.T.tolist(), range=None)
    arrays, (median, centre) = sites.arrays(labels), sites.scales(labels)
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    columns = np.eye(len(points))[arrays["basis_site"]]
    errors, divergences = [], []
    for distance in median * np.geomspace(0.001, 100, 41):
        angle = 2 * np.arctan((centre / distance) ** ANGLE_POWER)
        weights = arrays["series"] @ np.cos(np.arange(arrays["series"].shape[1]) * angle)
        factor, exact = (arrays["basis"] * weights) @ columns, np.exp(-distances / distance)
        errors.append(np.abs(factor @ factor.T - exact).max())
        ratio = np.linalg.solve(factor, np.linalg.cholesky(exact))
        divergences.append(((ratio**2).sum() - len(points)) / 2 - np.linalg.slogdet(ratio)[1])
    return len(columns) / len(points), max(errors), max(divergences)


def main() -> None:
    rng = np.random.default_rng(0)
    layouts = {
        "Uniform in a square": rng.random((SITES, 2)),
        "25 clusters of 20": np.repeat(rng.random((25, 2)), 20, 0)
        + rng.normal(0, 0.02, (SITES, 2)),
        "A 25 by 20 grid": np.stack(np.divmod(np.arange(float(SITES)), 20), axis=1),
        "A transect": np.stack([rng.random(SITES), np.zeros(SITES)], axis=1),
    }
    print("| Layout | Vectors a site | Largest covariance error | Largest divergence (nats) |")
    print("|---|---|---|---|")
    for name, points in layouts.items():
        print("| {} | {:.1f} | {:.3f} | {:.3f} |".format(name, *_errors(points)))


if __name__ == "__main__":
    main()
