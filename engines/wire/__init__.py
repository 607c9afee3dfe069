"""What the gateway and the engines agree on: API formats, SSE, errors and a worker's options."""
