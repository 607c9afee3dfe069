"""The models behind the gateway: their replicas, and how those are doing."""
