# Speech reclaims its own 2 GPUs, and a quarter of the 8 that robotics leaves idle.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tune, namespace: speech}
spec:
  replicas: 5
  selector:
    matchLabels: {app: tune}
  template:
    metadata:
      labels: {app: tune}
    spec:
      schedulerName: berth
      containers:
        - name: tune
          image: example.com/tune:1
          resources:
            limits: {nvidia.com/gpu: 1}
