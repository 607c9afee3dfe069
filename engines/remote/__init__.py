"""The client for any engine that speaks HTTP, our own workers included."""
