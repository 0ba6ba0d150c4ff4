"""The core's resident memory at Kubernetes' stated ceiling, and through churn (Linux).

python -m tests.benchmarks.memory
"""

from collections import deque
from pathlib import Path

from tests.benchmarks.fleet import Core, fleet, job

NODES, TEAMS, PODS, CHURN = 5000, 500, 150_000, 200_000


def mebibytes(pid="self", field="VmRSS"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) // 1024 for line in lines if line.startswith(field))


def main():
    core = Core(fleet(NODES, TEAMS, PODS))
    print(f"{NODES} nodes and {PODS} pods: {mebibytes()} MiB", flush=True)
    alive = deque()
    for serial in range(1, CHURN + 1):
        manifest = job(serial, TEAMS, labels={"job": f"j{serial}"}, memory=f"{2**20 + serial}Ki")
        bind = core.place(*core.decode(manifest))
        manifest["spec"]["nodeName"], manifest["metadata"]["annotations"] = bind.node, dict(bind.annotations)
        alive.append(core.decode(manifest))
        core.scheduler.put(*alive[-1])
        if len(alive) > 2000:
            core.scheduler.delete(*alive.popleft())
        core.now += 0.01
        if serial % (CHURN // 5) == 0:
            print(f"after {serial} pods of churn: {mebibytes()} MiB", flush=True)


if __name__ == "__main__":
    main()
