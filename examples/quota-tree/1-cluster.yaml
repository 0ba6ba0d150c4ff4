# 16 GPUs: 12 for the three teams of research, and 4 that two namespaces of production share.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  capacity: {cpu: 64, memory: 512Gi, nvidia.com/gpu: 8, pods: 110}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: department
  namespace: research
  annotations:
    berth.scheduler/children: vision/*, speech/*, robotics/*
spec:
  min: {nvidia.com/gpu: 12}
  max: {nvidia.com/gpu: 16}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: team
  namespace: vision
  annotations:
    berth.scheduler/parent: research/department
    berth.scheduler/weight: "3"
spec:
  min: {nvidia.com/gpu: 2}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: team
  namespace: speech
  annotations:
    berth.scheduler/parent: research/department
spec:
  min: {nvidia.com/gpu: 2}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: team
  namespace: robotics
  annotations:
    berth.scheduler/parent: research/department
spec:
  min: {nvidia.com/gpu: 8}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: shared
  namespace: production
  annotations:
    berth.scheduler/lending-limit: '{"nvidia.com/gpu": 0}'
spec:
  min: {nvidia.com/gpu: 4}
  max: {nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Namespace
metadata:
  name: search
  annotations:
    berth.scheduler/quota: production/shared
---
apiVersion: v1
kind: Namespace
metadata:
  name: ads
  annotations:
    berth.scheduler/quota: production/shared
