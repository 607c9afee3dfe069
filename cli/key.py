"""`outrider key`."""

from outrider.router.tenants.keys import hash_key, new_key


def key() -> None:
    """Make a key for a tenant, and the hash to put in the file."""
    print(f"Give the tenant this key. It is stored nowhere:\n\n  {(made := new_key())}\n")
    print(f'Put its hash in the tenant\'s table:\n\n  keys = ["{hash_key(made)}"]')
