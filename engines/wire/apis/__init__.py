"""The APIs that clients call, each translated to and from the chat format."""
