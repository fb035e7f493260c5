"""Glue: each stage loads its inputs, calls a loop and stores the result."""
