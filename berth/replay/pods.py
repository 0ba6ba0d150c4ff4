"""The pods that stand for a job."""

import re
from collections.abc import Hashable, Iterator, Sequence

from berth.manifests.manifest import Data, Manifest
from berth.replay.jobs import Job
from berth.simulator.admission import ApiAdmission
from common.objects.resources import format_resources, is_extended
from crds.podgroup import MIN_MEMBER, TOPOLOGY_REQUIRED

GRACE_SECONDS = 30


class PodFactory:
    """Makes a job's pods, as the API server would admit them on a cluster with these objects."""

    def __init__(self, objects: Sequence[Manifest], scheduler_name: str) -> None:
        self._admission, self._scheduler_name = ApiAdmission(objects), scheduler_name
        self._specs: dict[Hashable, Data] = {}

    def pods(self, job: Job, serial: int) -> Iterator[Manifest]:
        """`serial` tells the job from others whose names differ only in what a pod's name cannot hold."""
        name = f"{re.sub('[^a-z0-9]+', '-', job.name.lower())[:40].strip('-') or 'job'}-{serial}"
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": name,
            "uid": f"job-{serial}",
            "controller": True,
        }
        metadata: Data = {"namespace": job.namespace, "ownerReferences": [owner]}
        if job.pods > 1 or job.rack:
            metadata["annotations"] = {MIN_MEMBER: str(job.pods)}
        if job.rack:
            metadata["annotations"][TOPOLOGY_REQUIRED] = job.rack
        key = job.namespace, tuple(job.requests.items()), job.priority, job.deadline
        if (spec := self._specs.get(key)) is None:
            spec = self._specs[key] = self._spec(job)
        for index in range(job.pods):
            yield _pod(metadata | {"name": f"{name}-{index}"}, spec)

    def _spec(self, job: Job) -> Data:
        spec: Data = {
            "schedulerName": self._scheduler_name,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "containers": [{"name": "main", "resources": {"limits": format_resources(job.requests)}}],
            # As the admission plugin ExtendedResourceToleration adds, for nodes that are kept for GPU pods.
            "tolerations": [
                {"key": name, "operator": "Exists", "effect": "NoSchedule"}
                for name in job.requests
                if is_extended(name)
            ],
        }
        if job.priority is not None:
            spec["priorityClassName" if isinstance(job.priority, str) else "priority"] = job.priority
        if job.deadline:
            spec["activeDeadlineSeconds"] = job.deadline
        self._admission.admit_pod(_pod({"namespace": job.namespace, "name": job.name}, spec))
        return spec


def _pod(metadata: Data, spec: Data) -> Manifest:
    return Manifest({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
