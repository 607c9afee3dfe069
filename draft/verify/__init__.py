"""Sampling and verification, which are one mechanism. `reference` defines it."""
