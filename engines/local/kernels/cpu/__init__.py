"""The C kernels, and the weight layout that they read."""
