"""Separate random streams, so that drawing from one never moves another."""

import hashlib
import random

import torch


def _derive(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{purpose} {seed}".encode()).digest()[:7], "big")


def python_stream(seed: int, purpose: str) -> random.Random:
    return random.Random(_derive(seed, purpose))


def torch_stream(seed: int, purpose: str) -> torch.Generator:
    """Always on the CPU, so that every device sees the same draws."""
    return torch.Generator().manual_seed(_derive(seed, purpose))


def seed_new_weights(seed: int, purpose: str) -> None:
    """transformers initialises weights from torch's global stream."""
    torch.manual_seed(_derive(seed, purpose))
