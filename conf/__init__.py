"""Hydra presets. A package, so that they ship in the wheel."""
