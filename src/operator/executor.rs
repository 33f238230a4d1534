//! Runs one object's reconciler: applies backoff to its requests, and their responses to the cache. It does no I/O,
//! so `tasks.rs` and the model checker drive the same code.

use std::time::Duration;

use kube::api::ObjectMeta;

use crate::api::{Cause, DistributedLock, Key, LockClaim};
use crate::backend::queue::BackendQueue;
use crate::cache::{ClusterCache, Job, Node, Pod, ReconcileKey, Source};
use crate::clock::{Now, RequeueTimer};
use crate::reconcile::claim::reconcile_claim;
use crate::reconcile::lock::{LockReconciler, reconcile_lock};
use crate::reconcile::pod::PodReconciler;
use crate::reconcile::{
    Action, AfterRead, ApiRequest, BackendLocation, Kind, LockEvent, Operation, Outcome, PendingSync,
    RetrySchedule, Target,
};

/// The I/O that the caller must do before it calls `next_step` again.
#[derive(Debug)]
pub enum Step {
    /// Each response goes to `handle_response`. The caller may instead discard these, and ask again.
    Send(Vec<ApiRequest>),
    /// The result goes to `handle_sync_result`.
    Sync(Box<PendingSync>),
    Publish(LockEvent),
    /// Only the cache has changed.
    Continue,
    ForgetLocation(BackendLocation),
    /// Or sooner, if the object is enqueued.
    RequeueAfter(Option<Duration>),
    /// The executor holds no state that is still needed.
    Finish,
}

#[derive(Clone, Debug)]
pub enum ApiObject {
    Lock(Box<DistributedLock>),
    Claim(Box<LockClaim>),
    Pod(Box<Pod>),
    Node(Box<Node>),
    Job(Box<Job>),
    JobPods(Box<ObjectMeta>),
}

#[derive(Clone, Debug)]
pub enum ApiResponse {
    /// The object as it was read or written.
    Object(ApiObject),
    NotFound,
    /// A creation or deletion, whose effect only the watch shows.
    Accepted,
    /// The precondition failed, and this is the current object.
    Conflict(ApiObject),
    Failed(String),
}

#[derive(Clone, Debug)]
enum Reconciler {
    Lock(Box<LockReconciler>),
    Claim,
    Pod(PodReconciler),
}

#[derive(Clone, Debug)]
pub struct Executor {
    key: Key,
    reconciler: Reconciler,
    retries: RetrySchedule,
}

impl Executor {
    /// None for a backend, which has a health check and no reconciler.
    pub fn new(key: &ReconcileKey) -> Option<Self> {
        let (key, reconciler) = match key {
            ReconcileKey::Lock(key) => (key, Reconciler::Lock(Box::default())),
            ReconcileKey::Claim(key) => (key, Reconciler::Claim),
            ReconcileKey::Pod(key) => (key, Reconciler::Pod(PodReconciler::default())),
            ReconcileKey::Backend(_) => return None,
        };
        Some(Self { key: key.clone(), reconciler, retries: RetrySchedule::default() })
    }

    pub fn next_step(&mut self, cache: &mut ClusterCache, now: Now) -> Step {
        let (key, timer) = (&self.key, &RequeueTimer::new(now));
        let action = match &mut self.reconciler {
            Reconciler::Lock(state) => {
                cache.resume_direct_grants(key, now);
                reconcile_lock(state, cache, key, timer, &self.retries)
            }
            Reconciler::Claim => reconcile_claim(cache, key, timer, &self.retries).map(Action::from),
            Reconciler::Pod(state) => state.reconcile(cache, key, timer),
        };
        match (action, &mut self.reconciler) {
            (Some(Action::Send(requests)), _)
                if requests.iter().all(|request| self.retries.is_due(request, timer)) =>
            {
                Step::Send(requests)
            }
            (Some(Action::Sync(sync)), Reconciler::Lock(state)) => {
                state.record_sync_start();
                Step::Sync(sync)
            }
            (Some(Action::Publish(event)), _) => Step::Publish(event),
            (Some(Action::UpdateArbiter(update)), _) => {
                cache.update_arbiter(key, update, now);
                Step::Continue
            }
            (Some(Action::DismissClaims(claims)), _) => {
                cache.dismiss(key, &claims);
                self.next_step(cache, now)
            }
            (Some(Action::ForgetLock(location)), Reconciler::Lock(state)) => {
                **state = LockReconciler::default();
                location.map_or_else(|| self.next_step(cache, now), Step::ForgetLocation)
            }
            (_, Reconciler::Lock(state)) if state.has_lock() => Step::RequeueAfter(timer.requeue_after()),
            _ => timer.requeue_after().map_or(Step::Finish, |delay| Step::RequeueAfter(Some(delay))),
        }
    }

    /// Returns the events to publish, and a request that must be sent at once.
    pub fn handle_response(
        &mut self,
        cache: &mut ClusterCache,
        request: ApiRequest,
        response: ApiResponse,
        now: Now,
    ) -> (Vec<LockEvent>, Option<ApiRequest>) {
        let (target, is_read) = (&request.target, matches!(request.operation, Operation::LiveRead(_)));
        let verify = |live| if target.matches(live) { Outcome::Applied } else { Outcome::Conflict };
        let outcome = match &response {
            ApiResponse::Object(object) if is_read => verify(Some(object.metadata())),
            ApiResponse::NotFound if is_read => verify(None),
            ApiResponse::Object(_) | ApiResponse::Accepted => Outcome::Applied,
            ApiResponse::Conflict(_) => Outcome::Conflict,
            ApiResponse::NotFound => Outcome::Unknown("the object was not found".into()),
            ApiResponse::Failed(error) => Outcome::Unknown(error.clone()),
        };
        // Until the cache shows a change, the reconciler would repeat the request.
        let has_progressed = match response {
            _ if is_read => outcome == Outcome::Applied,
            ApiResponse::Object(object) | ApiResponse::Conflict(object) => {
                // The watch lags behind our own writes.
                object.store(cache, now);
                (outcome == Outcome::Applied && target.version().is_none()) || !is_cached(cache, target)
            }
            _ => false,
        };
        match outcome {
            _ if !has_progressed => self.retries.postpone(&request, now),
            Outcome::Conflict => self.retries.record_conflict(&request, now),
            _ => self.retries.reset(&request),
        }

        match &mut self.reconciler {
            Reconciler::Lock(state) => state.record_outcome(&request, &outcome, now),
            Reconciler::Pod(state) => state.record_outcome(&request, &outcome),
            // If the API server is unreachable, the waiter could not send its heartbeats either.
            Reconciler::Claim if matches!(outcome, Outcome::Unknown(_)) => {
                cache.restart_lease(&self.key, now)
            }
            Reconciler::Claim => {}
        }
        match (outcome, request.operation) {
            (Outcome::Applied, Operation::LiveRead(AfterRead::Send(next))) => (vec![], Some(*next)),
            (Outcome::Applied, _) => (request.events, None),
            _ => (vec![], None),
        }
    }

    pub fn handle_sync_result(&mut self, sync: PendingSync, result: Result<BackendQueue, Cause>, now: Now) {
        if let Reconciler::Lock(state) = &mut self.reconciler {
            state.record_sync_result(sync, result, now);
        }
    }

    pub fn mark_backend_stale(&mut self) {
        if let Reconciler::Lock(state) = &mut self.reconciler {
            state.mark_backend_stale();
        }
    }
}

impl ApiObject {
    fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Lock(lock) => &lock.metadata,
            Self::Claim(claim) => &claim.metadata,
            Self::Pod(pod) => &pod.metadata,
            Self::Node(node) => &node.metadata,
            Self::Job(job) => &job.metadata,
            Self::JobPods(metadata) => metadata,
        }
    }

    fn store(self, cache: &mut ClusterCache, now: Now) {
        match self {
            Self::Lock(lock) => cache.put(*lock, Source::Response, now),
            Self::Claim(claim) => cache.put(*claim, Source::Response, now),
            Self::Pod(pod) => cache.put(*pod, Source::Response, now),
            // These are only read.
            Self::Node(_) | Self::Job(_) | Self::JobPods(_) => {}
        }
    }
}

fn is_cached(cache: &ClusterCache, target: &Target) -> bool {
    target.matches(match target.kind {
        Kind::Lock => cache.lock(&target.key).map(|lock| &lock.metadata),
        Kind::Claim => cache.claim(&target.key).map(|claim| &claim.metadata),
        Kind::Pod => cache.pod_named(&target.key).map(|pod| &pod.metadata),
        Kind::Node | Kind::Job | Kind::JobPods => None,
    })
}
