"""The local engine: scheduler, KV cache, models and kernels, behind an HTTP API."""
