"""What a policy file imports. docs/policies.md is the guide."""

from outrider.policies.request import ModelStatus, Price, Request, TenantStatus
from outrider.policies.route import Reject, Route

__all__ = ["ModelStatus", "Price", "Reject", "Request", "Route", "TenantStatus"]
