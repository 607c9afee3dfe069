"""The configuration: its schema, its file, and what serves when there is no file."""
