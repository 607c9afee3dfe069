"""A worker's HTTP API."""
