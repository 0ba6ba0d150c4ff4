"""The built-in plugins: kube-scheduler's defaults, under the same names and args, and those for GPU jobs."""
