# Speech is idle. Vision asks for 7 GPUs: it gets its own 4, borrows 2, and meets its max.
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: vision}
spec:
  replicas: 7
  selector:
    matchLabels: {app: train}
  template:
    metadata:
      labels: {app: train}
    spec:
      schedulerName: berth
      containers:
        - name: train
          image: example.com/train:1
          resources:
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
