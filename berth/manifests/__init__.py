"""Manifests from files, as people save them."""
