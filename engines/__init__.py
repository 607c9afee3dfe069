"""Everything that answers a request: wire formats, the HTTP client, and the local engine."""
