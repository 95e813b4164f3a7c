"""Volumes as MetaTensors of shape (1, X, Y, Z) whose affine maps voxel indices to RAS mm."""
