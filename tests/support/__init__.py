"""What the tests build on: tiny checkpoints, engines and real server processes."""
