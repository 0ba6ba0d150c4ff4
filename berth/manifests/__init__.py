"""Manifests from files, as people save them."""

SUFFIXES = (".yaml", ".yml", ".json")
