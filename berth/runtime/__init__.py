"""Connects the core to a cluster: informers feed it, and the writer carries its decisions out."""

from berth.runtime.process import run

__all__ = ["run"]
