"""The treatment room (IEC 61217)."""

import math

import numpy as np

# By patient position, from RAS to the room: towards the gantry, down, and to the right of one who faces the gantry.
ROOM_AXES = {
    "HFS": ((0, 0, 1), (0, -1, 0), (-1, 0, 0)),
    "FFS": ((0, 0, -1), (0, -1, 0), (1, 0, 0)),
    "HFP": ((0, 0, 1), (0, 1, 0), (1, 0, 0)),
    "FFP": ((0, 0, -1), (0, 1, 0), (-1, 0, 0)),
}


def beam_axes(gantry_degrees: float, position: str) -> np.ndarray:
    """Rows in RAS: towards the gantry, along the beam, and across it."""
    sin, cos = math.sin(math.radians(gantry_degrees)), math.cos(math.radians(gantry_degrees))
    return np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ ROOM_AXES[position]
