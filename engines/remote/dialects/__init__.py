"""The APIs that upstreams speak, each translated from and to the chat format."""
