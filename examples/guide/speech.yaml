apiVersion: batch/v1
kind: Job
metadata: {name: tune, namespace: speech}
spec:
  parallelism: 2
  completions: 2
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      annotations:
        berth.scheduler/min-member: "2"
        berth.scheduler/topology-required: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: example.com/train:1
          resources:
            limits: {nvidia.com/gpu: 8}
