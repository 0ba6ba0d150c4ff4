"""The sentence for a pod that is larger than every node. A tenant cannot see the nodes to work that out."""

import re

from common.accounting.ledger import Ledger
from common.objects.pod import Pod
from common.objects.resources import format_node_units

TOO_LARGE = re.compile(r"No node has more than (\S+) (\S+)\.")


def too_large_note(pod: Pod, summary: str, ledger: Ledger) -> str:
    """Empty unless the summary calls a resource insufficient, and all nodes that list it are too small."""
    nodes, allocator = ledger.nodes, ledger.device_allocator
    for name, amount in pod.request.on_node.items():
        if f"Insufficient {name}" not in summary or (allocator and name in allocator.backed_resources):
            continue
        if 0 < (largest := int(nodes.allocatable(name, nodes.rows).max(initial=0))) < amount:
            most = format_node_units(name, largest)
            return f" No node has more than {most} {name}."
    return ""
