"""The Taylor-Green vortex: incompressible Navier-Stokes in a periodic cube, on any number of ranks.

    mpiexec -n 4 python examples/taylor_green.py --points 64 --steps 100

The method is pseudospectral, in rotational form, with the two-thirds rule and classical
Runge-Kutta steps. Velocities lie in pencils, and their spectra wherever the transform leaves them.
The curl rides on the loads of the inverse transforms, the cross product on those of the forward
ones, and the dealiasing on their stores, so none of them is ever an array.
"""

import argparse

import numpy as np
from mpi4py import MPI

import fusefft

CYCLES = [(1, 2), (2, 0), (0, 1)]
"""Component i of a x b is a[j] b[k] - a[k] b[j], for the i-th pair (j, k)."""


def local(field):
    """The one brick that this rank has of a distributed array."""
    return field.bricks[0].array


class Flow:
    def __init__(self, points, viscosity, comm):
        self.points, self.viscosity, self.comm = points, viscosity, comm
        self.velocity, self.vorticity = (
            [
                fusefft.DistributedArray.empty((points,) * 3, float, comm, "pencil", "cpu")
                for _ in range(3)
            ]
            for _ in range(2)
        )
        x, y, z = (2 * np.pi / points * at for at in np.ogrid[self.velocity[0].bricks[0].slices])
        local(self.velocity[0])[...] = np.sin(x) * np.cos(y) * np.cos(z)
        local(self.velocity[1])[...] = -np.cos(x) * np.sin(y) * np.cos(z)
        local(self.velocity[2])[...] = 0
        self.spectra = [fusefft.rfftn(part) for part in self.velocity]
        self.forces = [fusefft.rfftn(part) for part in self.velocity]
        self.k = [self.wavenumber(at) for at in np.ogrid[self.spectra[0].bricks[0].slices]]
        self.k_squared = sum(k**2 for k in self.k)
        self.state = np.array([local(part) for part in self.spectra])

    def wavenumber(self, index):
        """It serves NumPy's integers and a callback's alike."""
        return np.where(2 * index > self.points, index - self.points, index)

    def dealiased(self, value, index):
        kept = [3 * abs(self.wavenumber(at)) < self.points for at in index]
        return np.where(kept[0] & kept[1] & kept[2], value, 0)

    def to_space(self, state):
        for spectrum, part, velocity in zip(self.spectra, state, self.velocity, strict=True):
            local(spectrum)[...] = part
            fusefft.irfftn(spectrum, velocity.shape, out=velocity)

    def rate(self, state):
        """The time derivative of the three spectra."""
        self.to_space(state)
        u, w, spectra = self.velocity, self.vorticity, self.spectra
        for (j, k), out in zip(CYCLES, w, strict=True):

            def curl(own, index, other, j=j, k=k):
                return 1j * (self.wavenumber(index[j]) * own - self.wavenumber(index[k]) * other)

            fusefft.irfftn(spectra[k], out.shape, out=out, load=curl, params={"other": spectra[j]})
        for (j, k), out in zip(CYCLES, self.forces, strict=True):
            fusefft.rfftn(
                u[j],
                out=out,
                load=lambda u_j, w_k, u_k, w_j: u_j * w_k - u_k * w_j,
                store=self.dealiased,
                params={"w_k": w[k], "u_k": u[k], "w_j": w[j]},
            )
        forces = list(zip(self.k, map(local, self.forces), strict=True))
        pressure = sum(k * force for k, force in forces) / np.maximum(self.k_squared, 1)
        projected = np.array([force - k * pressure for k, force in forces])
        return projected - self.viscosity * self.k_squared * state

    def advance(self, step):
        first = self.rate(self.state)
        second = self.rate(self.state + step / 2 * first)
        third = self.rate(self.state + step / 2 * second)
        fourth = self.rate(self.state + step * third)
        self.state += step / 6 * (first + 2 * second + 2 * third + fourth)

    def energy(self):
        """The mean of half the squared speed."""
        self.to_space(self.state)
        own = sum(np.sum(local(part) ** 2) for part in self.velocity)
        return self.comm.allreduce(own) / (2 * self.points**3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--points", type=int, default=64, help="along each side of the cube")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--step", type=float, default=0.01, help="the length of a time step")
    parser.add_argument("--reynolds", type=float, default=1600)
    arguments = parser.parse_args()
    flow = Flow(arguments.points, 1 / arguments.reynolds, MPI.COMM_WORLD)
    for number in range(1, arguments.steps + 1):
        flow.advance(arguments.step)
        if number % 10 == 0 or number == arguments.steps:
            energy = flow.energy()
            if flow.comm.rank == 0:
                print(f"time {number * arguments.step:.2f}  energy {energy:.15f}", flush=True)


if __name__ == "__main__":
    main()
