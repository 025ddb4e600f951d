"""The potential energy of flexible SPC/E water, in ångström, kcal/mol, dalton and unit charges.

Atoms come as O, H, H for each molecule. Positions are never wrapped into the box, so molecules stay
whole, and only pairs of different molecules need the nearest image.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

MASSES = (15.9994, 1.008, 1.008)
CHARGES = (-0.8476, 0.4238, 0.4238)
SIGMA, EPSILON = 3.166, 0.1553
BOND_LENGTH, BOND_STIFFNESS = 1.0, 1106.0
ANGLE, ANGLE_STIFFNESS = math.radians(109.47), 200.0
COULOMB = 332.06371
DAMPING = 0.2
# At 0.997 g/cm³.
VOLUME_PER_MOLECULE = 30.0


@dataclass(frozen=True)
class Water:
    box: float
    cutoff: float
    masses: Tensor
    charges: Tensor
    is_oxygen: Tensor


def make_water(molecules: int, cutoff: float = 9.0, dtype: torch.dtype = torch.float32) -> Water:
    needed = math.ceil((2 * cutoff) ** 3 / VOLUME_PER_MOLECULE)
    if molecules < needed:
        raise ValueError(
            f"the box must be twice as wide as the cutoff of {cutoff} Å; "
            f"take at least {needed} molecules, or a shorter cutoff"
        )
    return Water(
        box=(molecules * VOLUME_PER_MOLECULE) ** (1 / 3),
        cutoff=cutoff,
        masses=torch.tensor(MASSES * molecules, dtype=dtype),
        charges=torch.tensor(CHARGES * molecules, dtype=dtype),
        is_oxygen=torch.tensor((True, False, False) * molecules),
    )


def squared_distance(a: Tensor, b: Tensor, box: float) -> Tensor:
    """To the nearest periodic image."""
    offset = a - b
    offset = offset - box * torch.round(offset / box)
    return offset.square().sum(-1)


def bonded_energy(positions: Tensor) -> Tensor:
    molecules = positions.view(-1, 3, 3)
    bonds = molecules[:, 1:] - molecules[:, :1]
    lengths = bonds.square().sum(-1).sqrt()
    cosines = (bonds[:, 0] * bonds[:, 1]).sum(-1) / (lengths[:, 0] * lengths[:, 1])
    stretching = BOND_STIFFNESS / 2 * (lengths - BOND_LENGTH).square().sum()
    bending = ANGLE_STIFFNESS / 2 * (torch.acos(cosines) - ANGLE).square().sum()
    return stretching + bending


def lennard_jones(distance: Tensor, cutoff: float) -> Tensor:
    """Shifted, so that the energy does not jump at the cutoff."""
    squared = (SIGMA / distance).square()
    attraction, at_cutoff = squared * squared * squared, (SIGMA / cutoff) ** 6
    return 4 * EPSILON * (attraction * (attraction - 1) - at_cutoff * (at_cutoff - 1))


def damped_coulomb(distance: Tensor, cutoff: float) -> Tensor:
    """Fennell and Gezelter's damped shifted force: energy and force both vanish at the cutoff."""
    value = math.erfc(DAMPING * cutoff) / cutoff
    gaussian = 2 * DAMPING / math.sqrt(math.pi) * math.exp(-((DAMPING * cutoff) ** 2))
    slope = (value + gaussian) / cutoff
    screened = torch.erfc(DAMPING * distance) / distance
    return COULOMB * (screened - value + slope * (distance - cutoff))


def potential_energy(positions: Tensor, pairs: Tensor, water: Water) -> Tensor:
    """`pairs` is [2, count], and has each pair within the cutoff once. It may have more."""
    i, j = pairs[0], pairs[1]
    distance = squared_distance(positions[i], positions[j], water.box).sqrt()
    energy = water.charges[i] * water.charges[j] * damped_coulomb(distance, water.cutoff)
    both_oxygen = water.is_oxygen[i] & water.is_oxygen[j]
    energy = energy + torch.where(both_oxygen, lennard_jones(distance, water.cutoff), 0)
    return bonded_energy(positions) + torch.where(distance < water.cutoff, energy, 0).sum()
