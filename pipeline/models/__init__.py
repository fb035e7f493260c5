"""Policies, sampling and scorers."""
