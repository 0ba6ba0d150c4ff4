"""A real control plane on loopback, for trying Berth and for its tests."""
