# Two nodes of 4 GPUs. Each has two NUMA zones of 2 GPUs, and a kubelet that keeps a pod in one zone.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-1}
    status: &node
      capacity: {cpu: 32, memory: 128Gi, nvidia.com/gpu: 4, pods: 110}
  - apiVersion: v1
    kind: Node
    metadata: {name: gpu-2}
    status: *node
  - apiVersion: topology.node.k8s.io/v1alpha2
    kind: NodeResourceTopology
    metadata: {name: gpu-1}
    attributes: &policy
      - {name: topologyManagerPolicy, value: single-numa-node}
      - {name: topologyManagerScope, value: container}
    zones: &zones
      - name: node-0
        type: Node
        resources: &zone
          - {name: cpu, capacity: 16, allocatable: 16, available: 16}
          - {name: memory, capacity: 64Gi, allocatable: 64Gi, available: 64Gi}
          - {name: nvidia.com/gpu, capacity: 2, allocatable: 2, available: 2}
      - name: node-1
        type: Node
        resources: *zone
  - apiVersion: topology.node.k8s.io/v1alpha2
    kind: NodeResourceTopology
    metadata: {name: gpu-2}
    attributes: *policy
    zones: *zones
---
# Each team is guaranteed 4 GPUs, and may borrow 2 more while the other leaves them idle.
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: gpus, namespace: vision}
spec:
  min: {nvidia.com/gpu: 4}
  max: {nvidia.com/gpu: 6}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata: {name: gpus, namespace: speech}
spec:
  min: {nvidia.com/gpu: 4}
  max: {nvidia.com/gpu: 6}
