//! Why a holder will not end by itself.

use std::time::Duration;

use super::diagnosis::{Diagnosis, REPORT_THRESHOLD, format_stop_command, report_blocked};
use crate::api::{Holder, PodRef, Reason};
use crate::cache::{OUT_OF_SERVICE, Pod, Termination};
use crate::reconcile::lock::context::LockContext;
use crate::reconcile::lock::holders::{has_conflicting_holder, is_pod_protected};
use crate::reconcile::lock::mode_counts::is_in_conflict;
use crate::reconcile::lock::plan::Plan;
use crate::reconcile::lock::sync_state::EntryState;

const START_THRESHOLD: Duration = Duration::from_secs(120);

type Problem = (Reason, String);

pub fn diagnose_holder(context: &LockContext, plan: &Plan, holder: &Holder) -> Option<Diagnosis> {
    let reference = holder.claimant.pod.as_ref();
    let pod = reference.and_then(|pod| context.cache.pod(&context.key.namespace, pod));
    let (reason, message) = find_conflict(context, plan, holder)
        .or_else(|| find_missing_grant(context, plan, holder))
        .or_else(|| find_unreported_end(context, holder, pod.map(|pod| &**pod)))
        .or_else(|| find_unreported_owner_end(context, holder))
        .or_else(|| find_overdue_stop(context, holder))
        .or_else(|| find_pod_failure(context, holder, pod?))?;
    report_blocked(reason, message, reference)
}

/// Nothing forbids the committed holder's grant, but the write of it keeps failing.
pub fn diagnose_pending_grant(context: &LockContext, holder: &Holder) -> Option<Diagnosis> {
    let claim = context
        .find_claim(holder)
        .filter(|claim| claim.is_live() && claim.grant(context.name()).is_none())?;
    // A joined or recovered holder is older than its claim.
    let is_overdue = context.timer.has_passed_since(holder.since.0, REPORT_THRESHOLD)
        && context.timer.has_passed(context.cache.observation(claim).first_seen + REPORT_THRESHOLD);
    let (who, name) = (holder.claimant.who(), &holder.claimant.claim);
    let mut message = format!(
        "the operator cannot write the grant of {who} to claim {name}; see the operator's log for the API server's error"
    );
    message.extend(claim.spec.lease_duration_seconds.map(|lease| {
        format!(", and if it has none, the API server is too slow for a lease of {lease}s: stop that client, and use a longer lease")
    }));
    report_blocked(Reason::GrantPending, message, holder.claimant.pod.as_ref()).filter(|_| is_overdue)
}

fn format_force_command(context: &LockContext, holder: &Holder) -> String {
    format!("{} --force --claim {}", context.format_command("break"), holder.claimant.claim)
}

fn find_conflict(context: &LockContext, plan: &Plan, holder: &Holder) -> Option<Problem> {
    let (site, queue) = (&plan.sync.location.as_ref()?.site, plan.sync.queue()?);
    let may_have_lost_key = match plan.sync.get_entry(holder).state {
        EntryState::Intact => !site.is_fair(),
        EntryState::Restored => true,
        // A leased entry outlasts its lease, so its holder has stopped itself.
        EntryState::Expired => false,
    };
    (may_have_lost_key && is_in_conflict(site, &queue.entries, &holder.entry, holder.permits(context.lock))).then(|| {
        let message = format!(
            "the backend lost the entry of {}, and another site or client has taken the key, so both may be running; \
             stop this one with: {}",
            holder.claimant.who(),
            format_stop_command(context, holder)
        );
        (Reason::Conflict, message)
    })
}

/// The holder is committed, but its claim is not granted.
fn find_missing_grant(context: &LockContext, plan: &Plan, holder: &Holder) -> Option<Problem> {
    let (claim, who) = (context.find_claim(holder)?, holder.claimant.who());
    let stop = || format_stop_command(context, holder);
    if claim.grant(context.name()).is_some() {
        let why = claim
            .condition()
            .filter(|why| why.reason == Reason::LockNotReady || why.reason == Reason::LockNotFound)?;
        let message =
            format!("{who} also needs another lock, but {}; fix that, or run: {}", why.message, stop());
        return Some((Reason::HolderCannotStart, message));
    }
    let ordinary = &plan.desired.status.holders;
    if holder.admission.is_none() && has_conflicting_holder(context, holder, ordinary) {
        let message = format!(
            "{who} is recorded as a holder beside another, and may be running; it gets no grant until the other \
             has ended, or run: {}",
            stop()
        );
        return Some((Reason::Conflict, message));
    }
    (!is_pod_protected(context, holder) && context.timer.has_passed_since(holder.since.0, REPORT_THRESHOLD))
        .then(|| {
            let message = format!(
                "the operator cannot record the hold on pod {who}; see the operator's log, or run: {}",
                stop()
            );
            (Reason::WaiterUnprotected, message)
        })
}

/// The work may have stopped, but nothing proves it.
fn find_unreported_end(context: &LockContext, holder: &Holder, pod: Option<&Pod>) -> Option<Problem> {
    let (who, timer, force) = (holder.claimant.who(), context.timer, format_force_command(context, holder));
    let report =
        |reason, text: String| Some((reason, format!("{text}; once it is known to be dead, run: {force}")));
    let Some(pod) = pod else {
        let text = match (&holder.claimant.pod, holder.lease_duration_seconds, context.find_claim(holder)) {
            (Some(_), ..) => format!(
                "pod {who} was removed before its kubelet reported its exit, so the lock is released after its grace period"
            ),
            (None, Some(lease), None) => {
                format!("the claim of {who} was deleted, so the lock is released after its lease of {lease}s")
            }
            (None, ..) => return None,
        };
        return report(Reason::HolderGone, text);
    };
    if let Some(node) = context.cache.find_lost_node(pod) {
        let message = format!(
            "node {node} is not Ready, so pod {who} may still be running; once the machine is off, run: kubectl taint \
             node {node} {OUT_OF_SERVICE}=nodeshutdown:NoExecute (or: {force})"
        );
        return holder.lease_duration_seconds.is_none().then_some((Reason::NodeLost, message));
    }
    let container = holder.wrapper.as_ref().and_then(|wrapper| wrapper.container.as_deref());
    if pod.termination == Termination::Unconfirmed
        || container.is_some_and(|name| pod.state.is_container_unknown(name))
    {
        let message = format!(
            "the kubelet has not reported the exit of the containers of pod {who}, so they may still be running; the \
             lock is released one grace period after: kubectl delete pod {who} -n {} (or at once by: {force})",
            context.key.namespace
        );
        return Some((Reason::HolderUnconfirmed, message));
    }
    if pod
        .metadata
        .deletion_timestamp
        .as_ref()
        .is_some_and(|deadline| timer.has_passed_since(deadline.0, REPORT_THRESHOLD))
    {
        let node = pod.node().unwrap_or("its node");
        let text = format!(
            "pod {who} is past its grace period, but the kubelet on {node} has not reported its exit"
        );
        return report(Reason::HolderTerminating, text);
    }
    let (container, requested) = container.zip(holder.node_time.as_ref())?;
    let text = format!(
        "container {container} of pod {who} exited within the second in which it made its claim, so that exit may be \
         an earlier run's; the lock is released when the container restarts"
    );
    let is_ambiguous = pod.state.may_have_ended(container, requested.0)
        && timer.has_passed_since(holder.since.0, REPORT_THRESHOLD);
    report(Reason::HolderGone, text).filter(|_| is_ambiguous)
}

/// A pod of the holder's owner may have stopped, but nothing proves it.
fn find_unreported_owner_end(context: &LockContext, holder: &Holder) -> Option<Problem> {
    let (cache, namespace) = (context.cache, &context.key.namespace);
    let owner = holder.owner.as_ref().filter(|_| holder.scope.is_none())?;
    let uid = owner.uid.as_deref()?;
    let own_pod = cache.pod(namespace, &PodRef { name: owner.name.clone(), uid: uid.into() });
    cache.pods_of_job(namespace, uid).chain(own_pod).filter(|pod| !pod.has_stopped()).find_map(|pod| {
        let (reason, state) = match cache.find_lost_node(pod) {
            Some(node) => (Reason::NodeLost, format!("its node {node} is not Ready")),
            None if pod.termination == Termination::Unconfirmed => {
                (Reason::HolderUnconfirmed, "the kubelet has not reported its exit".into())
            }
            None => return None,
        };
        let (name, force) = (pod.reference().name, format_force_command(context, holder));
        let message = format!(
            "the hold waits for pod {name} of its owner {owner}, but {state}; once it is known to be dead, run: {force}"
        );
        Some((reason, message))
    })
}

fn find_overdue_stop(context: &LockContext, holder: &Holder) -> Option<Problem> {
    // A Job's own hold has no process. Its pods are reported.
    let is_job = holder.scope.is_some() && holder.claimant.pod.is_none();
    let (who, why) = (holder.claimant.who(), holder.stop.as_ref().filter(|_| !is_job)?);
    let remedy = match holder.claimant.pod {
        Some(_) => format!("if it does not stop, run: kubectl delete pod {who} -n {}", context.key.namespace),
        None => format!("once its work has ended, run: {}", format_force_command(context, holder)),
    };
    Some((Reason::HolderOverdue, format!("{who} has been asked to stop, as {why}; {remedy}")))
}

fn find_pod_failure(context: &LockContext, holder: &Holder, pod: &Pod) -> Option<Problem> {
    // A wrapper is running, and ends its hold whatever the pod's other containers do.
    if holder.wrapper.is_some() || pod.is_deleting() {
        return None;
    }
    let (state, timer) = (&pod.state, context.timer);
    let pending =
        state.pending_on_node_since().filter(|since| timer.has_passed_since(*since, START_THRESHOLD));
    let start_failure = (state.describe_start_failure())
        .or(pod.find_other_gate().map(|gate| format!("it has the scheduling gate {gate}")))
        .or(pending.map(|_| "its containers have not started; see its Events".into()));
    let (reason, failure) = start_failure.map(|failure| (Reason::HolderCannotStart, failure)).or_else(|| {
        let (done, exit_time, running) = state.find_leftover_container()?;
        let failure = format!("its container {running} is still running after {done} ended; a native sidecar would stop by itself");
        timer.has_passed_since(exit_time, REPORT_THRESHOLD).then_some((Reason::HolderCannotFinish, failure))
    })?;
    let (who, stop) = (holder.claimant.who(), format_stop_command(context, holder));
    Some((reason, format!("pod {who} holds the lock, but {failure}; fix that, or run: {stop}")))
}
