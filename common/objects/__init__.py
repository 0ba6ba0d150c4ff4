"""Narrow, immutable records of the Kubernetes objects that scheduling reads."""
