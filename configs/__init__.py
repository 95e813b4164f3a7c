"""Overlays for bundle configs."""
