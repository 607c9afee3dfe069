"""What the gateway stores: the accounts of tenants, and the ledger."""
