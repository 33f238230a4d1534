"""Faults of Redis."""

from functools import partial

from .backend_faults import cut, long_holders, lost_replies, sit_out_leases
from .scene import Card, Scene
from .site import Site
from .stage import Stage

# Holders stay this long after a loss, in which time the other site must not take their locks.
AFTERMATH = 4


def cards(stage: Stage) -> list[Card]:
    return [
        *lost_replies(stage, "redis"),
        *(Card("Redis cut off for three leases", partial(cut_off, site)) for site in stage.sites.values()),
        Card("Redis full", fill),
        Card("Redis flushed", flush, loses="redis"),
        Card("Redis restarted empty", restart, loses="redis"),
        Card("Redis failed over, replication stalled", fail_over, loses="redis"),
    ]


def cut_off(site: Site, scene: Scene) -> None:
    with long_holders(scene, "redis", site.name) as errands, cut([site.redis]):
        scene.strike(site.name)
        sit_out_leases(scene, errands)


def fill(scene: Scene) -> None:
    redis = scene.stage.redis
    refusals = redis.info("errorstat_OOM")
    scene.strike()
    redis.ask("CONFIG", "SET", "maxmemory", "1")
    try:
        scene.sleep(scene.rng.uniform(2, 5))
        scene.expect(lambda: redis.info("errorstat_OOM") != refusals, "a refused write", 10)
    finally:
        redis.ask("CONFIG", "SET", "maxmemory", "0")


def flush(scene: Scene) -> None:
    with long_holders(scene, "redis"):
        scene.strike()
        scene.expect(lambda: scene.stage.redis.ask("FLUSHALL") == "OK", "the flush")
        scene.sleep(AFTERMATH)


def restart(scene: Scene) -> None:
    with long_holders(scene, "redis"):
        scene.strike()
        scene.stage.redis.restart_empty()
        scene.sleep(AFTERMATH)


def fail_over(scene: Scene) -> None:
    """The address stays and leads to the new primary, as with a managed service."""
    redis = scene.stage.redis
    with long_holders(scene, "redis"):
        with redis.replication.cut():
            scene.strike()
            scene.sleep(3)
            scene.record.note = f"{scene.expect(redis.replica_lag, 'the replica to fall behind')} bytes lost"
            redis.promote_replica()
            for site in scene.stage.sites.values():
                site.redis.server = redis.primary
        redis.add_replica()
        scene.sleep(AFTERMATH)
