//! A request to the API server, with the precondition that makes a late or repeated delivery harmless.

use std::collections::BTreeMap;
use std::time::Duration;

use kube::api::ObjectMeta;

use super::event::LockEvent;
use crate::api::{
    Cause, DistributedLock, DistributedLockStatus, Key, LockClaim, LockClaimStatus, OwnerKind, names,
};
use crate::clock::{Now, RequeueTimer};
use crate::retry::Backoff;

/// A failure count is forgotten this long after its retry was due.
const FAILURE_RETENTION: Duration = Duration::from_secs(20);
/// After consecutive conflicts on one object.
const MAX_IMMEDIATE_RETRIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Lock,
    Claim,
    Pod,
    Node,
    Job,
    /// The pods of the Job whose UID is the key's name, for a live read. Its UID is a digest of theirs.
    JobPods,
}

impl From<OwnerKind> for Kind {
    fn from(kind: OwnerKind) -> Self {
        match kind {
            OwnerKind::Job => Self::Job,
            OwnerKind::Pod => Self::Pod,
            OwnerKind::Node => Self::Node,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Precondition {
    Absent,
    Uid(String),
    Version { uid: String, version: String },
}

/// An object, and the state that it must be in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    pub key: Key,
    pub precondition: Precondition,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// Checks the precondition. A cache may be stale, so it never proves that an object is absent or unchanged.
    LiveRead(AfterRead),
    CreateClaim(Box<LockClaim>),
    CreateLock(Box<DistributedLock>),
    UpdateLockStatus(Box<DistributedLockStatus>),
    UpdateClaimStatus(Box<LockClaimStatus>),
    /// None removes a label or annotation.
    SetMetadata {
        labels: BTreeMap<String, Option<String>>,
        annotations: BTreeMap<String, Option<String>>,
    },
    SetFinalizers(Vec<String>),
    AddPodFinalizer,
    RemoveGate {
        token: i64,
        permit_names: Vec<String>,
    },
    /// Sets the phase of a pod that is still gated to Failed.
    FailPod(Cause),
    Delete,
}

/// What follows a live read whose precondition is met.
#[derive(Clone, Debug)]
pub enum AfterRead {
    Send(Box<ApiRequest>),
    RecordForHolder { claim_uid: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Priority {
    /// A grant, release or lease renewal waits for it.
    High,
    Low,
}

#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub target: Target,
    pub operation: Operation,
    pub priority: Priority,
    /// Published if the request is applied.
    pub events: Vec<LockEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    /// The precondition was not met, so the request can never be applied.
    Conflict,
    /// It failed with this error, and may have been applied or be applied later.
    Unknown(String),
}

impl Target {
    /// Requires the same UID as `cached`, or that the object is absent.
    pub fn same_uid(kind: Kind, key: Key, cached: Option<&ObjectMeta>) -> Self {
        let precondition =
            cached.and_then(|cached| cached.uid.clone()).map_or(Precondition::Absent, Precondition::Uid);
        Self { kind, key, precondition }
    }

    pub fn same_version(kind: Kind, cached: &ObjectMeta) -> Self {
        let [uid, version] =
            [&cached.uid, &cached.resource_version].map(|text| text.clone().unwrap_or_default());
        Self { kind, key: Key::of(cached), precondition: Precondition::Version { uid, version } }
    }

    pub fn uid(&self) -> Option<&str> {
        match &self.precondition {
            Precondition::Absent => None,
            Precondition::Uid(uid) | Precondition::Version { uid, .. } => Some(uid),
        }
    }

    pub fn version(&self) -> Option<&str> {
        if let Precondition::Version { version, .. } = &self.precondition { Some(version) } else { None }
    }

    pub fn matches(&self, object: Option<&ObjectMeta>) -> bool {
        self.uid() == object.and_then(|object| object.uid.as_deref())
            && self
                .version()
                .is_none_or(|version| object.and_then(|o| o.resource_version.as_deref()) == Some(version))
    }
}

impl ApiRequest {
    pub fn new(target: Target, operation: Operation) -> Self {
        Self { target, operation, priority: Priority::High, events: vec![] }
    }

    pub fn create_claim(namespace: &str, mut claim: LockClaim) -> Self {
        claim.metadata.namespace = Some(namespace.into());
        Self::new(
            Target::same_uid(Kind::Claim, Key::of(&claim.metadata), None),
            Operation::CreateClaim(claim.into()),
        )
    }

    pub fn update_claim_status(claim: &LockClaim, status: LockClaimStatus) -> Self {
        Self::new(
            Target::same_version(Kind::Claim, &claim.metadata),
            Operation::UpdateClaimStatus(status.into()),
        )
    }

    pub fn add_finalizer(kind: Kind, object: &ObjectMeta) -> Self {
        let finalizers = object.finalizers.iter().flatten().cloned().chain([names::FINALIZER.into()]);
        Self::new(Target::same_version(kind, object), Operation::SetFinalizers(finalizers.collect()))
    }

    pub fn remove_finalizer(kind: Kind, object: &ObjectMeta) -> Self {
        let finalizers = object.finalizers.iter().flatten().filter(|name| *name != names::FINALIZER).cloned();
        Self::new(Target::same_version(kind, object), Operation::SetFinalizers(finalizers.collect()))
            .with_priority(Priority::Low)
    }

    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Sends this only if a live read shows that `other` is in its required state.
    pub fn after_live_read(self, other: Target) -> Self {
        let priority = self.priority;
        Self::new(other, Operation::LiveRead(AfterRead::Send(self.into()))).with_priority(priority)
    }
}

/// When each object whose request failed may be tried again.
#[derive(Clone, Debug, Default)]
pub struct RetrySchedule(BTreeMap<RetryKey, Retry>);

type RetryKey = (Kind, String, Option<String>, bool);

#[derive(Clone, Debug)]
struct Retry {
    backoff: Backoff,
    due: Duration,
    conflict_count: usize,
}

impl RetrySchedule {
    pub fn is_due(&self, request: &ApiRequest, timer: &RequeueTimer) -> bool {
        self.0.get(&get_retry_key(request)).is_none_or(|retry| timer.has_passed(retry.due))
            && match &request.operation {
                Operation::LiveRead(AfterRead::Send(next)) => self.is_due(next, timer),
                _ => true,
            }
    }

    pub fn postpone(&mut self, request: &ApiRequest, now: Now) {
        let retry = self.get_or_insert_retry(request, now);
        retry.due = now.elapsed + retry.backoff.next_delay(now.elapsed.subsec_nanos().into());
    }

    /// Repeated conflicts are postponed, or an object that keeps changing would starve the reconciler's later stages.
    pub fn record_conflict(&mut self, request: &ApiRequest, now: Now) {
        let retry = self.get_or_insert_retry(request, now);
        (retry.due, retry.conflict_count) = (now.elapsed, retry.conflict_count + 1);
        if retry.conflict_count > MAX_IMMEDIATE_RETRIES {
            self.postpone(request, now);
        }
    }

    fn get_or_insert_retry(&mut self, request: &ApiRequest, now: Now) -> &mut Retry {
        self.0.retain(|_, retry| retry.due + FAILURE_RETENTION > now.elapsed);
        let backoff = match request.priority {
            Priority::High => Backoff::new(Duration::from_millis(125), Duration::from_secs(1)),
            Priority::Low => Backoff::new(Duration::from_millis(250), Duration::from_secs(4)),
        };
        self.0.entry(get_retry_key(request)).or_insert(Retry { backoff, due: now.elapsed, conflict_count: 0 })
    }

    pub fn reset(&mut self, request: &ApiRequest) {
        // An emptied map keeps its root node until it is cleared.
        if self.0.remove(&get_retry_key(request)).is_some() && self.0.is_empty() {
            self.0.clear();
        }
    }
}

/// The priority is part of it, so that a low-priority failure never delays a grant.
fn get_retry_key(ApiRequest { target, priority, .. }: &ApiRequest) -> RetryKey {
    (target.kind, target.key.name.clone(), target.uid().map(Into::into), *priority == Priority::High)
}
