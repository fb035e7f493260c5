"""Symptoms of reward hacking."""
