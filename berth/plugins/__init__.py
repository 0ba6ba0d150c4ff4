"""kube-scheduler's default plugins, under the same names and args."""
