"""X-ray projection: one geometry, the renderer, and reconstruction with PerX2CT (Kyung et al. 2023)."""
