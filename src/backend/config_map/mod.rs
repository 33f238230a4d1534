//! The shared keys of an embedded LockBackend: one ConfigMap each, in the operator's namespace. A call is a
//! consistent read and at most one write, conditional on the resourceVersion that was read.

mod record;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use self::record::{FirstReadTimes, Record};
use super::error::Error;
use super::interface::{Backend, Wake};
use super::queue::{BackendQueue, Request, Site, is_purgeable};
use super::timeout::bounded;
use crate::api::names;
use crate::cluster;

const SERVER: &str = "the API server";
const RECORD_FIELD: &str = "record";

pub struct ConfigMapBackend {
    api: Api<ConfigMap>,
    /// The LockBackend's name. Each has its own keys.
    name: String,
    /// Only the leader syncs, so every site of a key is in this process.
    wake: Wake,
    /// By key. The inner mutex only avoids conflicts between this process's sites.
    keys: Mutex<HashMap<String, Arc<tokio::sync::Mutex<FirstReadTimes>>>>,
}

impl ConfigMapBackend {
    pub fn new(api: Api<ConfigMap>, name: &str, wake: Wake) -> Self {
        Self { api, name: name.into(), wake, keys: Mutex::default() }
    }

    fn get_object_name(&self, key: &str) -> String {
        format!("lockstile-key-{}", names::digest([&self.name, key]))
    }

    async fn read_record(&self, key: &str) -> Result<Option<(ConfigMap, Record)>, Error> {
        let name = self.get_object_name(key);
        let Some(object) = self.api.get_opt(&name).await.map_err(describe_error)? else { return Ok(None) };
        let record = object.data.as_ref().and_then(|data| Record::parse(data.get(RECORD_FIELD)?, key));
        let record = record.ok_or_else(|| {
            Error::ForeignKey(format!(
                "ConfigMap {name} in the operator's namespace is not a record of the key {key:?} that this version \
                 can read; use another key"
            ))
        })?;
        Ok(Some((object, record)))
    }

    /// Returns false if the ConfigMap was created, changed or deleted since `old` was read.
    async fn write_record(&self, key: &str, old: Option<ConfigMap>, record: &Record) -> Result<bool, Error> {
        let (name, params, exists) = (self.get_object_name(key), PostParams::default(), old.is_some());
        let text = serde_json::to_string(record).expect("strings and numbers are valid JSON");
        let mut object = old.unwrap_or_default();
        object.metadata.name = Some(name.clone());
        // A record restored from a backup would list holders whose sites no longer exist.
        let labels = [names::RECORD_LABEL, names::EXCLUDE_FROM_BACKUP_LABEL];
        object.labels_mut().extend(labels.map(|label| (label.into(), "true".into())));
        object.data = Some([(RECORD_FIELD.into(), text)].into());
        match exists {
            true => check_precondition(self.api.replace(&name, &params, &object).await, &[404, 409]),
            false => check_precondition(self.api.create(&params, &object).await, &[409]),
        }
    }

    async fn sync_queue(&self, site: &Site, request: &Request) -> Result<BackendQueue, Error> {
        let state = self.keys.lock().entry(site.key.clone()).or_default().clone();
        let mut first_reads = state.lock().await;
        loop {
            let (object, old) = self.read_record(&site.key).await?.unzip();
            let mut new = old.clone().unwrap_or_else(|| Record::new(&site.key));
            let wall_ms = Timestamp::now().as_millisecond().max(0).cast_unsigned();
            new.remove_expired(&mut first_reads, Instant::now(), wall_ms);
            let queue = new.apply(site, request, wall_ms);
            let needs_write = request.confirm || old.as_ref() != Some(&new);
            if !needs_write || self.write_record(&site.key, object, &new).await? {
                if !old.is_some_and(|old| old.is_equivalent(&new)) {
                    (self.wake)(Some(&site.key));
                }
                return Ok(queue);
            }
        }
    }

    async fn purge_record(&self, key: &str, max_token: i64) -> Result<(), Error> {
        let Some((object, record)) = self.read_record(key).await? else { return Ok(()) };
        if record.entries.is_empty() && is_purgeable(record.terms.as_deref(), record.token, max_token) {
            let unchanged = Preconditions { resource_version: object.resource_version(), uid: object.uid() };
            let params = DeleteParams::default().preconditions(unchanged);
            check_precondition(self.api.delete(&object.name_any(), &params).await, &[404, 409])?;
        }
        Ok(())
    }
}

/// Returns false if the request failed with one of `conflict_codes`.
fn check_precondition<T>(result: kube::Result<T>, conflict_codes: &[u16]) -> Result<bool, Error> {
    match result {
        Ok(_) => Ok(true),
        Err(error) if cluster::code(&error).is_some_and(|code| conflict_codes.contains(&code)) => Ok(false),
        Err(error) => Err(describe_error(error)),
    }
}

fn describe_error(error: kube::Error) -> Error {
    Error::unavailable(cluster::describe(&error))
}

#[async_trait]
impl Backend for ConfigMapBackend {
    async fn sync(&self, site: &Site, request: &Request) -> Result<BackendQueue, Error> {
        bounded(SERVER, self.sync_queue(site, request)).await
    }

    /// No key is empty, so this only proves that the operator may read ConfigMaps.
    async fn check(&self) -> Result<(), Error> {
        bounded(SERVER, self.read_record("")).await.map(drop)
    }

    async fn purge(&self, site: &Site, max_token: i64) -> Result<(), Error> {
        bounded(SERVER, self.purge_record(&site.key, max_token)).await
    }

    fn forget(&self, site: &Site) {
        self.keys.lock().remove(&site.key);
    }
}
