//! One Redis server, and what can go wrong with it.

use std::collections::HashMap;

use futures::future::join_all;
use lockstile::api::Algorithm;
use lockstile::backend::Error;
use lockstile::backend::queue::{DesiredEntry, Request};

use crate::contract;
use crate::support::caller::{LONG, Service, grant, holder, ids, leased, request, waiter};
use crate::support::eventually;
use crate::support::redis::Redis;

fn both(redis: &Redis) -> [Service; 2] {
    [Algorithm::Queue, Algorithm::SetNX].map(|algorithm| redis.service().using(algorithm))
}

#[tokio::test]
async fn contract() {
    contract::run(&Redis::start("").await.service()).await;
}

#[tokio::test]
async fn contract_on_valkey() {
    let valkey = Redis::launch(&["valkey-server", "redis.conf"], "", &[]).await;
    assert_eq!(valkey.info("server_name"), "valkey");
    contract::run(&valkey.service()).await;
}

#[tokio::test]
async fn what_is_not_ours_is_left_alone() {
    let redis = Redis::start("").await;
    let [queue, set_nx] = both(&redis).map(|service| service.shared(1, "k"));
    for (sites, command) in [
        (&[&queue, &set_nx][..], "HSET shared/k a b"),
        (&[&queue, &set_nx], "RPUSH shared/k job"),
        (&[&queue], r#"RPUSH shared/k {"site":"1","id":"2"}"#),
        (&[&queue], "SET shared/k s3cret"),
        (&[&queue, &set_nx], "SET {shared/k}:lockstile text"),
        (&[&queue, &set_nx], "HSET {shared/k}:lockstile lockstile 2 nonce n token 1"),
    ] {
        redis.run("FLUSHALL");
        redis.run(command);
        let writes = redis.info("rdb_changes_since_last_save");
        for site in sites {
            let error = site.try_sync(&[grant("a")]).await.unwrap_err();
            assert!(
                matches!(&error, Error::ForeignKey(text) if !text.contains("s3cret")),
                "{command}: {error:?}"
            );
        }
        assert_eq!(redis.info("rdb_changes_since_last_save"), writes, "{command}");
    }
}

#[tokio::test]
async fn an_outside_holder_and_ours_exclude_each_other() {
    let redis = Redis::start("").await;
    let site = redis.service().using(Algorithm::SetNX).shared(1, "k");
    let outsider_takes = || redis.ask::<bool>(&["SET", "shared/k", "s3cret", "NX", "PX", "600000"]);
    site.sync(&[grant("a")]).await;
    assert!(!outsider_takes());
    site.sync(&[]).await;
    assert!(outsider_takes());

    let line = site.send(&Request { evict: Some(String::new()), ..request(&[grant("a")]) }).await;
    assert_eq!((&line.entries[0].site, line.entries[0].held, line.tokens.len()), (&None, true, 0));
    assert!(!format!("{line:?}").contains("s3cret"));
    site.sync(&[]).await;
    assert_eq!(redis.ask::<String>(&["GET", "shared/k"]), "s3cret");
}

#[tokio::test]
async fn every_loss_of_a_holder_changes_the_data_id_once() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        let [site, other] = [1, 2].map(|site| service.shared(site, "k"));
        for want in [holder("a"), leased("a", LONG)] {
            for loss in ["FLUSHALL", "DEL shared/k", "DEL {shared/k}:lockstile", "DEL shared/k"] {
                let before = site.sync(std::slice::from_ref(&want)).await.data_id;
                redis.run(loss);
                let after = other.sync(&[]).await.data_id;
                assert_ne!(after, before, "{loss}");
                assert_eq!(site.sync(std::slice::from_ref(&want)).await.data_id, after);
            }
        }
        site.sync(&[]).await;
    }
}

#[tokio::test]
async fn a_restart_from_an_old_copy_changes_the_data_id_and_wakes_every_key() {
    let mut redis = Redis::start("").await;
    let site = redis.service().shared(1, "k");
    site.sync(&[]).await;
    redis.run("SAVE");
    let before = site.sync(&[grant("a")]).await;
    redis.process.restart();
    eventually("checks alone resubscribe", async || {
        site.backend.check().await.is_ok() && site.wakes.lock().contains(&None)
    })
    .await;
    let after = site.insist(&[holder("a")]).await;
    assert_ne!(after.data_id, before.data_id);
    assert_eq!(after.added, ["a"]);
}

#[tokio::test]
async fn a_redis_that_may_evict_grants_only_private_keys() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        redis.run("CONFIG SET maxmemory 0");
        redis.run("CONFIG SET maxmemory-policy allkeys-lru");
        let site = service.shared(1, "k");
        site.sync(&[grant("a")]).await;
        redis.run("CONFIG SET maxmemory 1gb");
        assert_eq!(ids(&site.sync(&[holder("a")]).await), ["a"]);
        let error = site.try_sync(&[grant("b")]).await.unwrap_err();
        assert!(matches!(&error, Error::Unsafe(text) if text.contains("allkeys-lru")), "{error:?}");
        assert!(!redis.ask::<bool>(&["EXISTS", "shared/k"]));
        assert_eq!(service.private(&service.algorithm.to_string()).sync(&[grant("a")]).await.tokens.len(), 1);
    }
}

#[tokio::test]
async fn a_full_redis_renews_and_releases_but_takes_no_more() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        redis.run("CONFIG SET maxmemory 0");
        let site = service.shared(1, "k");
        site.sync(&[DesiredEntry { granting: true, ..leased("a", LONG) }, waiter("b")]).await;
        redis.run("CONFIG SET maxmemory 1");
        site.sync(&[leased("a", LONG * 2), waiter("b")]).await;
        assert!(redis.ask::<u64>(&["TTL", "shared/k"]) > LONG.as_secs());
        let error = site.try_sync(&[grant("b")]).await.unwrap_err();
        assert!(error.to_string().contains("OOM"), "{error}");
        let left: Vec<String> =
            if site.site.is_fair() { redis.ask(&["LRANGE", "shared/k", "0", "-1"]) } else { vec![] };
        assert!(left.iter().all(|entry| entry.contains(r#""held":false"#)), "{left:?}");
        assert_eq!(site.sync(&[]).await.entries, []);
    }
}

/// An idle site's recovery period runs meanwhile, so it could grant as soon as Redis accepts grants again.
#[tokio::test]
async fn a_holder_is_restored_while_grants_are_refused() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        for settings in
            ["maxmemory 1 maxmemory-policy noeviction", "maxmemory 1gb maxmemory-policy volatile-lru"]
        {
            redis.run("CONFIG SET maxmemory 0");
            redis.run("FLUSHALL");
            let (holding_site, idle_site) = (service.shared(1, "k"), service.shared(2, "k"));
            idle_site.sync(&[]).await;
            redis.run(&format!("CONFIG SET {settings}"));
            holding_site.try_sync(&[holder("a"), waiter("b")]).await.unwrap_err();
            let restored = idle_site.sync(&[]).await;
            assert_eq!(ids(&restored), ["a"], "{settings}");
            // The record now shows that a holder was lost.
            redis.run("DEL shared/k");
            holding_site.try_sync(&[holder("a"), waiter("b")]).await.unwrap_err();
            let restored_again = idle_site.sync(&[]).await;
            assert_eq!(ids(&restored_again), ["a"], "{settings}");
            assert_ne!(restored_again.data_id, restored.data_id);
        }
    }
}

/// No holder can be restored meanwhile, so the time must not count towards an idle site's recovery period.
#[tokio::test]
async fn an_idle_call_on_a_shared_key_fails_while_writes_are_refused() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        let site = service.shared(1, "k");
        site.sync(&[]).await;
        redis.run("CONFIG SET min-replicas-to-write 1");
        let error = site.try_sync(&[]).await.unwrap_err();
        assert!(error.to_string().contains("NOREPLICAS"), "{error}");
        redis.run("CONFIG SET min-replicas-to-write 0");
    }
}

#[tokio::test]
async fn an_idle_call_writes_nothing_and_a_renewal_wakes_nobody() {
    let redis = Redis::start("").await;
    for service in both(&redis) {
        let site = service.shared(1, "k");
        for (wants, counter) in [
            (vec![holder("a")], "rdb_changes_since_last_save"),
            (vec![leased("a", LONG), waiter("b")], "cmdstat_publish"),
            (vec![], "rdb_changes_since_last_save"),
        ] {
            let count = || {
                redis
                    .ask::<String>(&["INFO", "all"])
                    .lines()
                    .find(|l| l.starts_with(counter))
                    .unwrap()
                    .to_owned()
            };
            site.sync(&wants).await;
            let before = count();
            site.sync(&wants).await;
            assert_eq!(count(), before);
        }
    }
}

#[tokio::test]
async fn many_locks_share_two_connections_and_a_grant_is_one_script() {
    let redis = Redis::start("").await;
    let site = redis.service().shared(1, "k");
    site.sync(&[]).await;
    redis.run("CONFIG RESETSTAT");
    join_all((0..200).map(async |number| site.sibling(number).sync(&[grant("a")]).await)).await;
    let commands: HashMap<_, _> = redis
        .ask::<String>(&["INFO", "commandstats"])
        .lines()
        .filter_map(|line| line.split_once(":calls="))
        .map(|(name, rest)| (name.to_owned(), rest.to_owned()))
        .collect();
    assert!(commands["cmdstat_evalsha"].starts_with("200,"), "{commands:?}");
    eventually("only the test's own is added", async || redis.info("connected_clients") == "3").await;
}

#[tokio::test]
async fn calls_to_a_frozen_server_fail_together_and_work_once_it_thaws() {
    let redis = Redis::start("").await;
    let site = redis.service().private("k");
    site.sync(&[grant("a")]).await;
    redis.process.freeze();
    // First on the open connection, then on new ones. One after another, these would outlast any test.
    for _ in 0..2 {
        let outcomes = join_all((0..500).map(|_| site.try_sync(&[]))).await;
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Unavailable(_)))));
    }
    redis.process.thaw();
    assert_eq!(ids(&site.insist(&[holder("b")]).await), ["b"]);
}

#[tokio::test]
async fn a_dead_server_is_named() {
    let mut redis = Redis::start("").await;
    redis.process.kill();
    let complaint = redis.service().private("k").complaint().await;
    assert!(complaint.contains(&redis.address()) && complaint.contains("refused"), "{complaint}");
}
