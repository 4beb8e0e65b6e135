"""Solves Poisson's equation in a unit square with insulated walls, by the cosine transform.

The DCT-II diagonalises the five-point Laplacian on a grid of cell centres, so a solution is a
transform, a division by the eigenvalues and a transform back. Fused, the division costs no pass.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import fusefft


def solve(source, eigenvalues):
    """The solution with a mean of zero."""
    both = eigenvalues[:, None] + eigenvalues
    return fusefft.idctn(np.where(both == 0, 0, fusefft.dctn(source) / both))


def second_difference_eigenvalues(size):
    return -((2 * size * np.sin(np.pi * np.arange(size) / (2 * size))) ** 2)


def known_problem(size):
    """exp(cos(2 pi x) + cos(3 pi y)) less its mean, and its exact Laplacian."""
    centres = (np.arange(size) + 0.5) / size
    waves = [(2 * np.pi, centres), (3 * np.pi, centres[:, None])]
    solution = np.exp(sum(np.cos(k * x) for k, x in waves))
    source = solution * sum(k**2 * (np.sin(k * x) ** 2 - np.cos(k * x)) for k, x in waves)
    return solution - solution.mean(), source


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="where to compute, as `fusefft devices` names it")
    parser.add_argument("--size", type=int, default=1000, help="cells a side, from 48 up")
    parser.add_argument("--picture", default="poisson.png")
    arguments = parser.parse_args()

    fused_solve = fusefft.fuse(solve, device=arguments.device)
    sizes, errors = [arguments.size // 2, arguments.size], []
    for size in sizes:
        exact, source = known_problem(size)
        solution = fused_solve(source, second_difference_eigenvalues(size))
        errors.append(np.sqrt(np.mean((solution - exact) ** 2)))
        print(f"{size} cells a side: the error is {errors[-1]:.3g}")

    figure, panels = plt.subplots(1, 3, figsize=(12, 3.4), layout="constrained")
    fields = {"Source": source, "Solution": solution, "Error": solution - exact}
    for axes, (title, field) in zip(panels, fields.items(), strict=True):
        figure.colorbar(axes.imshow(field, origin="lower", extent=(0, 1, 0, 1)))
        axes.set(title=title)
    figure.savefig(arguments.picture)

    order = np.log(errors[0] / errors[1]) / np.log(sizes[1] / sizes[0])
    print(f"order of convergence: {order:.3f}, theory 2")
    np.testing.assert_allclose(order, 2, atol=0.05)


if __name__ == "__main__":
    main()
