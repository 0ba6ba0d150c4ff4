"""KubeSchedulerConfiguration, read as kube-scheduler reads it."""

from berth.config.load import Configuration, load_configuration, parse_configuration

__all__ = ["Configuration", "load_configuration", "parse_configuration"]
