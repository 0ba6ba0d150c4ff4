"""NodeResourceTopologyMatch: bind a pod only where the kubelet can align it."""
