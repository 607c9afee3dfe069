"""Checkpoints, and the model code that runs them."""
