"""What a policy file imports. docs/policies.md is the guide."""

from outrider.policies.request import ModelStatus, Request
from outrider.policies.route import Reject, Route

__all__ = ["ModelStatus", "Reject", "Request", "Route"]
