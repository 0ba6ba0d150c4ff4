import json

from berth.sandbox.kubelet import Kubelet
from common.objects.pod import POD
from crds.noderesourcetopology import decode_topology
from tests.builders import pod, topology


def test_a_kubelet_fills_zones_rejects_what_it_cannot_align_and_is_reported():
    manifest = topology("n", {"cpu": 4}, {"cpu": 4})
    kubelet, layout = Kubelet(), decode_topology(json.dumps(manifest).encode()).report.layout

    def admit(name):
        written = pod(f"namespace1/{name}", guaranteed=True, cpu=3)
        written["metadata"]["uid"] = name
        return kubelet.admit(POD.decode(json.dumps(written).encode()), layout)

    assert (admit("pod0"), admit("pod1")) == (None, None)
    assert "cannot align" in admit("pod2")
    kubelet.release("pod0")
    refreshed = manifest | kubelet.report(layout, manifest["zones"], manifest["attributes"])
    report = decode_topology(json.dumps(refreshed).encode()).report
    assert (report.available, report.layout) == ({"cpu": (4, 1)}, layout)
    assert report.fingerprint == "pfp0v0019e0420efb37746c6"
