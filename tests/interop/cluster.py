"""Three nodes that a test can tell apart and kill, whatever `--nodes` says."""

from conftest import CLUSTER_SECRET, Broker, free_addresses

RACKS = ("east", "north", "west")


class Node(Broker):
    """One node, alone in its rack. Its command line talks to it first."""

    def __init__(self, binary, folder, rack, environment):
        super().__init__(binary, folder)
        self.rack = rack
        self._environment = environment | {"TIDELOG_CLUSTER_RACK": rack}


def start_cluster(request, folder, move_rate="100MiB"):
    """Gives the nodes by id. They are killed when the test ends."""
    peers = free_addresses(len(RACKS))
    shared = {
        "TIDELOG_CLUSTER_SECRET": CLUSTER_SECRET,
        "TIDELOG_CLUSTER_SEEDS": ",".join(peers),
        "TIDELOG_CLUSTER_MOVE_RATE": move_rate,
    }
    binary, by_rack = request.config.getoption("binary"), {}
    for rack, peer in zip(RACKS, peers, strict=True):
        node = Node(binary, folder / rack, rack, shared | {"TIDELOG_CLUSTER_PEER": peer})
        node.launch()
        request.addfinalizer(node.kill)
        by_rack[rack] = node
    for node in by_rack.values():
        node.connect()
    node.wait_for_every_node()
    return {id: by_rack[it["rack"]] for id, it in node.nodes().items()}
