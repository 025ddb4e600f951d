"""The trajectory and the plot."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from matplotlib.figure import Figure

from .forcefield import Water
from .simulation import FEMTOSECONDS, State


class Trajectory:
    """Writes frames in the H5MD 1.1 format."""

    def __init__(self, file: h5py.File, water: Water) -> None:
        header = file.create_group("h5md")
        header.attrs["version"] = [1, 1]
        header.create_group("author").attrs["name"] = "unknown"
        header.create_group("creator").attrs.update(name="fusec water example", version="1")
        header.create_group("modules/units").attrs["version"] = [1, 0]

        self._box = water.box
        # H5MD allows any name, but MDAnalysis needs this one when it has no topology.
        self._atoms = file.create_group("particles/trajectory")
        self._atoms["mass"] = water.masses.numpy()
        self._atoms["species"] = np.where(water.is_oxygen.numpy(), 8, 1)
        self._atoms.create_group("box").attrs.update(
            dimension=3, boundary=np.array([b"periodic"] * 3)
        )
        self._add_series("position/step", (), "i8")
        self._add_series("position/time", (), "f8", "fs")
        self._add_series("position/value", (len(water.masses), 3), "f4", "Angstrom")
        self._add_series("velocity/value", (len(water.masses), 3), "f4", "Angstrom fs-1")
        self._add_series("box/edges/value", (3, 3), "f4", "Angstrom")
        for element in ("velocity", "box/edges"):
            for clock in ("step", "time"):
                self._atoms[f"{element}/{clock}"] = self._atoms[f"position/{clock}"]

    def _add_series(self, name: str, shape: tuple[int, ...], dtype: str, unit: str = "") -> None:
        series = self._atoms.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape))
        if unit:
            series.attrs["unit"] = unit

    def append(self, step: int, femtoseconds: float, state: State) -> None:
        frame = {
            "position/step": step,
            "position/time": femtoseconds,
            "position/value": state.positions.numpy(),
            "velocity/value": state.velocities.numpy() / FEMTOSECONDS,
            "box/edges/value": self._box * np.eye(3),
        }
        for name, value in frame.items():
            series = self._atoms[name]
            series.resize(len(series) + 1, axis=0)
            series[-1] = value


def plot_energies(
    path: Path, molecules: int, minimising: Sequence[float], dynamics: Sequence[Sequence[float]]
) -> None:
    """Each row of `dynamics` is a time, a potential energy and a kinetic energy."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(np.array(minimising) / molecules)
    left.set(title="Minimisation", xlabel="Step of Adam", ylabel="Energy per molecule, kcal/mol")
    time, potential, kinetic = np.transpose(dynamics)
    energies = {"Potential": potential, "Kinetic": kinetic, "Total": potential + kinetic}
    for name, energy in energies.items():
        right.plot(time, (energy - energy[0]) / molecules, label=name)
    right.set(title="Velocity Verlet", xlabel="Time, fs", ylabel="Change per molecule, kcal/mol")
    right.legend()
    figure.savefig(path, dpi=120)
