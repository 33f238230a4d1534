//! Objects as version 0.1.0 stores them. Every later version must read them whole.

use lockstile::api::history::Turn;
use lockstile::api::{DistributedLock, LockClaim};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const SECOND: &str = "2027-01-02T15:25:53Z";
const MICROSECOND: &str = "2027-01-02T15:25:53.123456Z";

fn read_and_write<K: Serialize + DeserializeOwned>(stored: &Value) -> serde_json::Result<Value> {
    serde_json::to_value(K::deserialize(stored)?)
}

fn condition(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": kind, "message": "why", "lastTransitionTime": SECOND})
}

#[test]
fn a_lock_opens_whole() {
    let holder = json!({
        "claim": "web-0-1f", "claimUid": "c1", "pod": {"name": "web-0", "uid": "p1"}, "mode": "Shared",
        "node": "node-1", "fencingToken": 1_798_903_553_387_219_i64, "since": MICROSECOND, "asked": MICROSECOND,
        "entry": "6be0500e5fa47fd2.0", "reason": "backup", "until": "Ready", "leaseDurationSeconds": 15,
        "wrapper": {"container": "web", "instance": "1f2e3d4c"}, "nodeTime": MICROSECOND, "graceSeconds": 30,
        "permits": 2, "resumed": true, "stop": "it was asked to",
    });
    let stored = json!({
        "apiVersion": "lockstile.io/v1alpha1", "kind": "DistributedLock", "metadata": {"name": "stock"},
        "spec": {
            "backendName": "zookeeper", "algorithm": "Sequential", "key": "/shared/stock", "interop": "Kazoo",
            "permits": 2, "maxHoldSeconds": 60, "cooldownSeconds": 5,
        },
        "status": {
            "holders": [holder], "successor": holder, "heldBy": "web-0 and 1 more",
            "otherHolders": [{"site": "4f8e72c996ff/shop/stock", "holderName": "ops", "mode": "Shared"}],
            "queue": [{"claim": "ci-2a", "holderName": "ci", "mode": "Exclusive", "since": SECOND}], "waiting": 1,
            "cooling": [{"entry": "0123456789abcdef.1", "mode": "Exclusive", "until": MICROSECOND}],
            "history": ["1000 2000 3000 deploy 42"], "backend": "zookeeper", "algorithm": "Sequential",
            "key": "/shared/stock", "lastToken": 7, "epoch": 8, "dataId": "9a", "recoveringUntil": MICROSECOND,
            "observedGeneration": 1, "conditions": [condition("Ready")],
        },
    });
    assert_eq!(read_and_write::<DistributedLock>(&stored).unwrap(), stored);
    let turn = Turn::parse("1000 2000 3000 deploy 42").unwrap();
    assert_eq!((turn.granted.as_second(), turn.who.as_str()), (2, "deploy 42"));
}

#[test]
fn a_claim_opens_whole() {
    let stored = json!({
        "apiVersion": "lockstile.io/v1alpha1", "kind": "LockClaim", "metadata": {"name": "web-0-1f"},
        "spec": {
            "locks": [{"name": "stock", "mode": "Shared"}], "pod": {"name": "web-0", "uid": "p1"},
            "reason": "backup", "until": "Ready", "priority": -1, "ifBusy": "Skip", "leaseDurationSeconds": 15,
            "renewals": 4, "released": false, "wrapper": {"container": "web", "instance": "1f2e3d4c"},
            "nodeTime": MICROSECOND,
        },
        "status": {
            "conditions": [condition("Granted")], "arrival": 812, "passedOver": 6, "stop": "it was asked to",
            "grants": [{"lock": "stock", "lockUid": "l1", "fencingToken": 7, "renewals": 3}],
        },
    });
    assert_eq!(read_and_write::<LockClaim>(&stored).unwrap(), stored);
}
