# Vision takes all of research's 12 GPUs. Production's idle one is not for lending.
apiVersion: apps/v1
kind: Deployment
metadata: {name: rank, namespace: search}
spec:
  replicas: 2
  selector:
    matchLabels: {app: rank}
  template:
    metadata:
      labels: {app: rank}
    spec:
      schedulerName: berth
      containers:
        - name: rank
          image: example.com/rank:1
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: bid, namespace: ads}
spec:
  replicas: 1
  selector:
    matchLabels: {app: bid}
  template:
    metadata:
      labels: {app: bid}
    spec:
      schedulerName: berth
      containers:
        - name: bid
          image: example.com/bid:1
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: train, namespace: vision}
spec:
  replicas: 12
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
            limits: {nvidia.com/gpu: 1}
