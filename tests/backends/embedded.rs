//! The shared keys of an embedded LockBackend, on a real API server.

use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use lockstile::api::{Interop, names};
use lockstile::backend::queue::{Request, Site};
use lockstile::backend::{ConfigMapBackend, Error};
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

use crate::support::api_server::ApiServer;
use crate::support::caller::{Caller, grant, holder, ids, waiter};
use crate::support::eventually;
use crate::{contract, formats};

type Wakes = Arc<Mutex<Vec<Option<String>>>>;

/// Each caller has its own backend, as successive leaders do, so only the API server orders their writes.
/// Notifications reach all of them, as they do within the leader.
struct Callers {
    api: Api<ConfigMap>,
    listeners: Arc<Mutex<Vec<Wakes>>>,
}

impl Callers {
    fn new(api: Api<ConfigMap>) -> Self {
        Self { api, listeners: Arc::default() }
    }

    fn open_site(&self, backend_name: &str, site: u8, key: &str, shared: bool) -> Caller {
        let (wakes, listeners) = (Wakes::default(), self.listeners.clone());
        listeners.lock().push(wakes.clone());
        let wake = move |key: Option<&str>| {
            listeners.lock().iter().for_each(|wakes| wakes.lock().push(key.map(String::from)))
        };
        let (id, key) = (format!("{site:016x}"), key.into());
        Caller {
            backend: Arc::new(ConfigMapBackend::new(self.api.clone(), backend_name, Arc::new(wake))),
            site: Site { id, key, algorithm: None, interop: Interop::Curator, shared },
            wakes,
        }
    }

    fn open_shared(&self, site: u8, key: &str) -> Caller {
        self.open_site("cluster", site, key, true)
    }
}

fn get_object_name(key: &str) -> String {
    format!("lockstile-key-{}", names::digest(["cluster", key]))
}

/// The cases share a server, which is slow to start.
#[tokio::test]
async fn contract_and_storage() {
    let server = ApiServer::start().await;
    let callers = Callers::new(server.get_config_maps("default"));
    contract::run_cases(|site, key, shared| callers.open_site("cluster", site, key, shared)).await;
    check_stored_format(&callers).await;
    check_unchanged_queue_is_not_written(&callers).await;
    check_backends_have_separate_keys(&callers).await;
    check_deletion_changes_data_id(&callers).await;
    check_foreign_object_is_kept(&callers).await;

    check_confirmation_needs_a_write(&callers).await;

    let caller = Callers::new(server.get_config_maps("missing")).open_shared(1, "key");
    let error = caller.try_sync(&[]).await.unwrap_err();
    assert_eq!(error, Error::Unavailable("namespaces \"missing\" not found".into()));
}

async fn check_stored_format(callers: &Callers) {
    let queue = callers.open_shared(1, "shared/stock").send(&formats::call()).await;
    let object = callers.api.get(&get_object_name("shared/stock")).await.unwrap();
    assert_eq!(object.labels()["lockstile.io/key-record"], "true");
    let mut stored: Value = serde_json::from_str(&object.data.unwrap()["record"]).unwrap();
    let waiter = stored["entries"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!((&waiter["ttl"], waiter["expires"].is_u64()), (&json!(600_000), true));
    let expected = formats::documented(r#"{"lockstile":1,"key""#).replace("NONCE", &queue.data_id);
    assert_eq!(stored, serde_json::from_str::<Value>(&expected).unwrap());
}

async fn check_unchanged_queue_is_not_written(callers: &Callers) {
    let (caller, name) = (callers.open_shared(1, "unchanged"), get_object_name("unchanged"));
    caller.sync(&[grant("a"), waiter("b")]).await;
    let version = callers.api.get(&name).await.unwrap().resource_version();
    caller.wakes.lock().clear();
    caller.sync(&[holder("a"), waiter("b")]).await;
    callers.open_shared(2, "unchanged").sync(&[]).await;
    assert_eq!(callers.api.get(&name).await.unwrap().resource_version(), version);
    assert_eq!(*caller.wakes.lock(), []);
}

async fn check_backends_have_separate_keys(callers: &Callers) {
    callers.open_shared(1, "separate").sync(&[grant("a")]).await;
    assert_eq!(ids(&callers.open_site("other", 2, "separate", true).sync(&[grant("b")]).await), ["b"]);
}

async fn check_deletion_changes_data_id(callers: &Callers) {
    let caller = callers.open_shared(1, "deleted");
    let before = caller.sync(&[grant("a")]).await;
    callers.api.delete(&get_object_name("deleted"), &Default::default()).await.unwrap();
    let after = caller.sync(&[holder("a")]).await;
    assert_ne!(after.data_id, before.data_id);
    assert_eq!(after.added, ["a"]);
}

/// No holder can be restored while writes are refused, so that time must not count as a recovery period.
async fn check_confirmation_needs_a_write(callers: &Callers) {
    let (caller, client) = (callers.open_shared(1, "refused"), callers.api.clone().into_client());
    caller.sync(&[]).await;
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"],
        "resourceNames": [get_object_name("refused")],
    });
    let spec =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let policy = from_value(json!({"metadata": {"name": "refuse"}, "spec": spec})).unwrap();
    Api::<ValidatingAdmissionPolicy>::all(client.clone()).create(&Default::default(), &policy).await.unwrap();
    let spec = json!({"policyName": "refuse", "validationActions": ["Deny"]});
    let binding = from_value(json!({"metadata": {"name": "refuse"}, "spec": spec})).unwrap();
    Api::<ValidatingAdmissionPolicyBinding>::all(client).create(&Default::default(), &binding).await.unwrap();

    let request = Request { confirm: true, ..Request::default() };
    eventually("an unchanged record is refused", async || {
        let result = caller.backend.sync(&caller.site, &request).await;
        result.is_err_and(|error| error.to_string().contains("ValidatingAdmissionPolicy"))
    })
    .await;
}

async fn check_foreign_object_is_kept(callers: &Callers) {
    let (caller, name) = (callers.open_shared(1, "foreign"), get_object_name("foreign"));
    caller.sync(&[]).await;
    let patch = Patch::Merge(json!({"data": {"record": r#"{"lockstile":2}"#}}));
    let edited = callers.api.patch(&name, &PatchParams::default(), &patch).await.unwrap();
    assert!(matches!(caller.try_sync(&[grant("a")]).await, Err(Error::ForeignKey(_))));
    assert!(matches!(caller.backend.purge(&caller.site, i64::MAX).await, Err(Error::ForeignKey(_))));
    assert_eq!(callers.api.get(&name).await.unwrap(), edited);
}
