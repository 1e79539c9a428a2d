"""Checks and times deformable attention kernels side by side."""
