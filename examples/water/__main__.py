"""Simulates liquid water: python -m examples.water"""

import argparse
import statistics
from pathlib import Path

import h5py
import torch

from .forcefield import make_water
from .output import Trajectory, plot_energies
from .simulation import Simulation, lattice, temperature

# In femtoseconds. An O-H bond vibrates once in about 10.
TIME_STEP = 0.5
# New velocities this often, in steps, bring the minimised water to its temperature.
HEATING_PERIOD = 50


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m examples.water",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--backend", choices=("fusec", "inductor", "eager"), default="fusec", help="the compiler")
    add("--molecules", type=positive, default=512, help="in a cube at 0.997 g/cm³")
    add("--cutoff", type=positive, default=9, help="in ångström")
    add("--kelvin", type=positive, default=300, help="the temperature to heat to")
    add("--minimise", type=positive, default=200, help="steps of Adam")
    add("--heat", type=positive, default=1000, help="steps of heating")
    add("--steps", type=positive, default=2000, help="steps at constant energy")
    add("--every", type=positive, default=20, help="steps between frames of the trajectory")
    add("--out", type=Path, default=Path("out/water"), help="the folder for the results")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    try:
        water = make_water(args.molecules, float(args.cutoff))
        args.out.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    torch.manual_seed(0)
    simulation = Simulation(water, TIME_STEP, args.backend)

    positions, minimising = simulation.minimise(lattice(water), args.minimise)
    first, last = minimising[0] / args.molecules, minimising[-1] / args.molecules
    print(f"minimised from {first:.2f} to {last:.2f} kcal/mol per molecule")

    for step in range(args.heat):
        if step % HEATING_PERIOD == 0:
            state = simulation.start(positions, args.kelvin)
        state = simulation.step(state)
        positions = state.positions

    dynamics, temperatures = [], []
    with h5py.File(args.out / "trajectory.h5md", "w") as file:
        trajectory = Trajectory(file, water)
        for step in range(args.steps):
            if step % args.every == 0:
                trajectory.append(step, step * TIME_STEP, state)
            dynamics.append((step * TIME_STEP, state.potential.item(), state.kinetic.item()))
            temperatures.append(temperature(state))
            state = simulation.step(state)
    plot_energies(args.out / "energy.png", args.molecules, minimising, dynamics)

    totals = [(potential + kinetic) / args.molecules for _, potential, kinetic in dynamics]
    print(f"ran {args.steps * TIME_STEP:g} fs at {statistics.mean(temperatures):.0f} K")
    print(f"total energy from {min(totals):.4f} to {max(totals):.4f} kcal/mol per molecule")
    print(f"wrote energy.png and trajectory.h5md to {args.out}")


if __name__ == "__main__":
    main()
