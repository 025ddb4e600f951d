"""Energy minimisation and molecular dynamics, on any backend of torch.compile."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .forcefield import ANGLE, BOND_LENGTH, Water, potential_energy, squared_distance

BOLTZMANN = 0.0019872067
# Ångström, kcal/mol and dalton make this the unit of time.
FEMTOSECONDS = 48.88821291
# How far beyond the cutoff the neighbour list reaches.
SKIN = 1.0


class State(NamedTuple):
    positions: Tensor
    velocities: Tensor
    forces: Tensor
    potential: Tensor
    kinetic: Tensor


def lattice(water: Water) -> Tensor:
    """Molecules on random sites of a cubic grid, each turned at random."""
    molecules, dtype = len(water.masses) // 3, water.masses.dtype
    side = math.ceil(molecules ** (1 / 3) - 1e-9)
    line = (torch.arange(side, dtype=dtype) + 0.5) * water.box / side
    # In order, so that neighbours in space are near each other in memory.
    sites = torch.randperm(side**3)[:molecules].sort().values
    centres = torch.cartesian_prod(line, line, line)[sites]
    shape = [[0, 0, 0], [1, 0, 0], [math.cos(ANGLE), math.sin(ANGLE), 0]]
    turns, triangles = torch.linalg.qr(torch.randn(molecules, 3, 3, dtype=dtype))
    # Without these signs, QR favours some directions.
    turns = turns * triangles.diagonal(dim1=1, dim2=2).sign()[:, None]
    offsets: Tensor = BOND_LENGTH * torch.tensor(shape, dtype=dtype) @ turns.mT
    return (centres[:, None] + offsets).reshape(-1, 3)


def are_neighbours(positions: Tensor, water: Water) -> Tensor:
    molecule = torch.arange(len(positions)) // 3
    squared = squared_distance(positions[:, None], positions, water.box)
    return (molecule[:, None] < molecule) & (squared < (water.cutoff + SKIN) ** 2)


def has_moved_far(positions: Tensor, since: Tensor) -> Tensor:
    """Whether two atoms may have crossed the skin between them."""
    return (positions - since).square().sum(1).max() > (SKIN / 2) ** 2


def drift(state: State, water: Water, dt: float) -> tuple[Tensor, Tensor]:
    """The first half of velocity Verlet."""
    velocities = state.velocities + dt / 2 * state.forces / water.masses[:, None]
    return state.positions + dt * velocities, velocities


def kick(positions: Tensor, velocities: Tensor, pairs: Tensor, water: Water, dt: float) -> State:
    """The second half, with the forces at the new positions."""
    gradient, potential = torch.func.grad_and_value(potential_energy)(positions, pairs, water)
    velocities = velocities - dt / 2 * gradient / water.masses[:, None]
    kinetic = (water.masses[:, None] * velocities.square()).sum() / 2
    return State(positions, velocities, -gradient, potential, kinetic)


def temperature(state: State) -> float:
    """The centre of mass rests, which takes three degrees of freedom."""
    return 2 * state.kinetic.item() / (BOLTZMANN * (state.positions.numel() - 3))


class Simulation:
    def __init__(self, water: Water, femtoseconds: float, backend: str, **options: Any) -> None:
        def compiled(function: Callable[..., Any], whole: bool = True) -> Callable[..., Any]:
            if backend == "eager":
                return function
            return torch.compile(
                function, backend=backend, fullgraph=whole, dynamic=False, options=options or None
            )

        self.water = water
        self._dt = femtoseconds / FEMTOSECONDS
        self._compiled = compiled
        self._are_neighbours = compiled(are_neighbours)
        self._has_moved_far = compiled(has_moved_far)
        self._drift = compiled(drift)
        self._kick = compiled(kick)
        self._listed_at: Tensor | None = None
        self._pairs = torch.empty(2, 0, dtype=torch.int64)

    def neighbours(self, positions: Tensor) -> Tensor:
        """The list of pairs, which is made anew only when it may lack one."""
        positions = positions.detach()
        if self._listed_at is None or self._has_moved_far(positions, self._listed_at):
            self._listed_at = positions.clone()
            self._pairs = self._are_neighbours(positions, self.water).nonzero().T.contiguous()
            # Each list has another length, and one compilation serves them all.
            torch._dynamo.mark_dynamic(self._pairs, 1)
        return self._pairs

    def minimise(self, positions: Tensor, steps: int) -> tuple[Tensor, list[float]]:
        """The relaxed positions, and the energy before each step."""
        positions = positions.clone().requires_grad_()
        optimizer = torch.optim.Adam([positions], lr=0.02)
        energy_of = self._compiled(potential_energy)
        update = self._compiled(optimizer.step, whole=False)
        energies = []
        for _ in range(steps):
            optimizer.zero_grad()
            energy = energy_of(positions, self.neighbours(positions), self.water)
            energy.backward()
            update()
            energies.append(energy.item())
        return positions.detach(), energies

    def start(self, positions: Tensor, kelvin: float) -> State:
        """With new velocities from the Maxwell-Boltzmann distribution."""
        masses = self.water.masses[:, None]
        velocities = torch.randn_like(positions) * (BOLTZMANN * kelvin / masses).sqrt()
        velocities -= (masses * velocities).sum(0) / masses.sum()
        return self._finish_step(positions, velocities)

    def step(self, state: State) -> State:
        return self._finish_step(*self._drift(state, self.water, self._dt))

    def _finish_step(self, positions: Tensor, velocities: Tensor) -> State:
        pairs = self.neighbours(positions)
        state: State = self._kick(positions, velocities, pairs, self.water, self._dt)
        return state
