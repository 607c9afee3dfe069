"""Speculation: proposers guess tokens, the controller sizes the guess, a verifier checks it."""
