# Speech wants its 4 GPUs, as two pairs. Two are free, but in different NUMA zones, so each pod
# evicts the one borrower that shares a zone with a free GPU.
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve, namespace: speech}
spec:
  replicas: 2
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
    spec:
      schedulerName: berth
      containers:
        - name: serve
          image: example.com/serve:1
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 2}
