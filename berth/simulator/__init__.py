"""The scheduler's core with no cluster: stand-ins for the API server and for the controllers it needs."""
