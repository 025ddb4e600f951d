"""examples/water: its physics, and the files that it writes."""

import os
import re
import subprocess
import sys

import MDAnalysis
import numpy as np
import pytest
import torch
from MDAnalysis.lib.distances import calc_angles, calc_bonds
from suite import ROOT
from torch_support import falling_back

from examples.water import forcefield
from examples.water.forcefield import make_water, potential_energy
from examples.water.simulation import Simulation, lattice

MOLECULES, CUTOFF = 64, 6


def all_pairs(atoms):
    pairs = torch.triu_indices(atoms, atoms)
    return pairs[:, pairs[0] // 3 != pairs[1] // 3]


@pytest.fixture(scope="module")
def warm():
    """A simulation in float64, and a state that is off the lattice."""
    torch.manual_seed(0)
    water = make_water(MOLECULES, CUTOFF, torch.float64)
    simulation = Simulation(water, 0.25, "fusec")
    positions, _ = Simulation(water, 0.25, "eager").minimise(lattice(water), 50)
    with falling_back():
        state = simulation.start(positions, 600)
        for _ in range(100):
            state = simulation.step(state)
    return simulation, state


def test_forces_match_finite_differences(warm):
    simulation, state = warm
    pairs, step = all_pairs(len(state.positions)), 1e-6

    def energy(shift):
        return potential_energy(state.positions + shift, pairs, simulation.water)

    shifts = step * torch.eye(state.positions.numel()).double().view(-1, *state.positions.shape)
    slopes = torch.stack([(energy(shift) - energy(-shift)) / (2 * step) for shift in shifts[::4]])
    assert slopes.abs().mean() > 1
    torch.testing.assert_close(state.forces.flatten()[::4], -slopes, rtol=0, atol=1e-5)


def test_energy_is_conserved(warm):
    simulation, state = warm
    first_list = simulation.neighbours(state.positions)
    states = [state]
    for _ in range(1000):
        states.append(simulation.step(states[-1]))
    kinetic = torch.stack([state.kinetic for state in states])
    total = kinetic + torch.stack([state.potential for state in states])
    assert np.ptp(total.numpy()) < 0.02 * np.ptp(kinetic.numpy())

    last = states[-1]
    assert simulation.neighbours(last.positions) is not first_list
    everything = all_pairs(len(last.positions))
    want = potential_energy(last.positions, everything, simulation.water)
    torch.testing.assert_close(last.potential, want, rtol=1e-12, atol=0)


def test_the_coulomb_force_vanishes_at_the_cutoff():
    gradient, energy = torch.func.grad_and_value(forcefield.damped_coulomb)(
        torch.tensor(9.0, dtype=torch.float64), 9.0
    )
    assert abs(gradient) < 1e-12 and abs(energy) < 1e-12


def test_a_box_too_small_for_the_cutoff_is_refused():
    with pytest.raises(ValueError, match="at least 195 molecules"):
        make_water(194)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_mdanalysis_opens_the_trajectory(tmp_path):
    settings = f"--molecules {MOLECULES} --cutoff {CUTOFF} --heat 200 --steps 100 --every 10"
    command = [sys.executable, "-m", "examples.water", *settings.split(), "--out", tmp_path]
    strict = os.environ | {"FUSEC_STRICT": "1"}
    output = subprocess.check_output(command, cwd=ROOT, env=strict, text=True, timeout=600)
    assert float(re.search(r"minimised from \S+ to (\S+)", output)[1]) < -8
    assert (tmp_path / "energy.png").read_bytes().startswith(b"\x89PNG")

    universe = MDAnalysis.Universe(tmp_path / "trajectory.h5md")
    assert [frame.time for frame in universe.trajectory] == pytest.approx(np.arange(10) * 0.005)
    frame = universe.trajectory[-1]
    assert frame.dimensions == pytest.approx([12.43] * 3 + [90] * 3, abs=0.01)
    oxygen, first, second = frame.positions.reshape(MOLECULES, 3, 3).transpose(1, 0, 2)
    assert calc_bonds(oxygen, first) == pytest.approx(1, abs=0.15)
    assert np.degrees(calc_angles(first, oxygen, second)) == pytest.approx(109.47, abs=20)
    # MDAnalysis has ångström per picosecond, in which 100 Da make one kJ/mol.
    twice_kinetic = np.tile(forcefield.MASSES, MOLECULES) @ np.square(frame.velocities) / 100
    assert 200 < twice_kinetic.sum() / (9 * MOLECULES * 0.0083145) < 400
