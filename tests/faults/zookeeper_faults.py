"""Faults of ZooKeeper. None loses a write that was acknowledged."""

from functools import partial

from harness.kube import LOCK

from .backend_faults import THREE_LEASES, cut, long_holders, lost_replies
from .ensemble import SESSION, sessions
from .history import BY_HAND
from .layout import LOCKS, SHARED, manifest
from .scene import Card, Missed, Scene
from .site import Site
from .stage import Stage
from .steps import BACKEND_STEPS
from .threads import insist
from .tripwire import AFTER, Trap
from .workloads import RUN

LAST_NUMBER = 2**31 - 1
SEQUENTIAL, EPHEMERAL = (lock for lock in SHARED if lock.backend == "zookeeper")


def cards(stage: Stage) -> list[Card]:
    east, west = stage.sites.values()
    expiry = "ZooKeeper cut off, session expired under waiters and a {} holder"
    return [
        *lost_replies(stage, "zookeeper"),
        Card(expiry.format("leased"), partial(expire_session, RUN, BY_HAND)),
        Card(expiry.format("pinned"), partial(expire_session, BY_HAND, RUN)),
        Card("ZooKeeper leader killed", kill_leader),
        Card("ZooKeeper moved, names kept", partial(move, east, True)),
        Card("ZooKeeper moved, LockBackend edited", partial(move, west, False)),
        Card("ZooKeeper sequence past 2^31", overflow),
    ]


def expire_session(sequential_way: str, ephemeral_way: str, scene: Scene) -> None:
    """The server ends the session by itself, as it would in a partition."""
    site = scene.rng.choice(list(scene.stage.sites.values()))
    wanted = [(sequential_way, SEQUENTIAL, site.name), (ephemeral_way, EPHEMERAL, site.name)]
    key = manifest(SEQUENTIAL)["spec"]["key"]
    with scene.holders(wanted), scene.stage.ensemble.client() as client:

        def owners() -> set[str]:
            return sessions(client.retry(client.get_children, key))

        scene.expect(lambda: len(owners()) > 1, "both sites' waiters to be in the line")
        before = owners()
        with cut(site.zookeeper):
            scene.strike(site.name)
            scene.sleep(THREE_LEASES)
            scene.expect(lambda: before - owners(), "the session to expire", SESSION)


def kill_leader(scene: Scene) -> None:
    ensemble = scene.stage.ensemble
    leader = scene.expect(ensemble.leader, "a ZooKeeper leader")
    scene.strike(leader[0])
    ensemble.kill(leader)
    try:
        scene.expect(ensemble.leader, "another ZooKeeper leader")
    finally:
        ensemble.start(leader)
    ensemble.await_all()


def move(site: Site, keeps_ports: bool, scene: Scene) -> None:
    """Nothing answers at the old addresses."""
    with long_holders(scene, "zookeeper"):
        scene.strike(site.name)
        for proxy in site.zookeeper:
            host, port = proxy.address
            proxy.move((f"127.0.1.{int(host.rpartition('.')[2]) % 250 + 1}", port if keeps_ports else 0))
        insist(site.publish_backends)
        scene.trip(site, Trap(BACKEND_STEPS["zookeeper"][0], AFTER))


def overflow(scene: Scene) -> None:
    """An outside client takes the last sequence numbers of every line, and one more."""
    ensemble = scene.stage.ensemble
    placed = [(scene.stage.sites[lock.sites[0]].api, lock.name) for lock in LOCKS if lock.algorithm == "Sequential"]
    keys = [(insist(partial(api.get, LOCK, name)) or {})["status"]["key"] for api, name in placed]
    scene.strike()
    stem = f"outsider-{scene.record.start:.0f}"
    with ensemble.client() as client:
        nodes = [client.create(f"{key}/{stem}-", sequence=True, makepath=True) for key in keys]
    ensemble.set_counters(nodes, LAST_NUMBER - 1)
    with ensemble.client() as client:
        nodes += [client.create(f"{key}/{stem}{letter}-", sequence=True) for key in keys for letter in "abc"]
        scene.sleep(1)
        for node in nodes:
            client.delete(node)
    if {node.rpartition("/")[0] for node in nodes if node.endswith(str(LAST_NUMBER))} != set(keys):
        raise Missed(f"the last numbers were not reached: {nodes}")
