"""Tenants' keys. The gateway keeps only their hashes."""

import secrets
from hashlib import sha256

HASHED = "sha256:"


def new_key() -> str:
    return f"sk-outrider-{secrets.token_urlsafe(32)}"


def hash_key(key: str) -> str:
    return HASHED + sha256(key.encode(errors="surrogateescape")).hexdigest()
