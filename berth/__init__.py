"""The scheduler that hosts the plugins. Only `berth.sdk` is a stable API."""
