//! Says what keeps a lock from its next holder, and which command resolves that.
//!
//! No message contains an elapsed time, since each change of message costs a write.

mod diagnosis;
mod holders;
mod waiters;

use std::time::Duration;

pub use diagnosis::Diagnosis;
use diagnosis::{format_stop_command, report_blocked};

use jiff::Timestamp;

use super::context::LockContext;
use super::plan::Plan;
use crate::api::{Cause, DistributedLockStatus, Holder, Reason};
use crate::reconcile::liveness::find_nested_use;

/// How long a live client may take to answer a new leader.
const ANSWER_THRESHOLD: Duration = Duration::from_secs(3);

pub fn diagnose_lock(context: &LockContext, plan: &Plan, status: &DistributedLockStatus) -> Diagnosis {
    (diagnose_admissions(context, status))
        .or_else(|| status.holders.iter().find_map(|holder| holders::diagnose_holder(context, plan, holder)))
        .or_else(|| report_blocked(Reason::NotReady, plan.desired.not_ready.as_ref()?.message.clone(), None))
        .or_else(|| diagnose_suspension(context))
        .or_else(|| diagnose_successor(status))
        .or_else(|| status.holders.iter().find_map(|holder| holders::diagnose_pending_grant(context, holder)))
        .or_else(|| diagnose_recovery(status))
        .or_else(|| waiters::diagnose_waiters(context, plan, &status.holders))
        .or_else(|| diagnose_other_holder(context, status))
        .unwrap_or_else(|| Diagnosis { is_blocked: false, cause: describe_state(context, status), pod: None })
}

/// The admitted claims of an earlier epoch, apart from the one that was last shown as the holder.
fn diagnose_admissions(context: &LockContext, status: &DistributedLockStatus) -> Option<Diagnosis> {
    let is_shown = |holder: &Holder| status.holders.iter().any(|shown| shown.claimant == holder.claimant);
    let unconfirmed =
        status.admitted.iter().filter(|holder| !context.is_own_admission(holder) && !is_shown(holder));
    let claims: Vec<_> = unconfirmed.map(|holder| &*holder.claimant.claim).collect();
    let (first, takeover) = (claims.first()?, Timestamp::from_microsecond(context.lock.state().epoch?).ok()?);
    let message = format!(
        "the previous leader may have granted the lock directly to one of these claims, whose clients have not \
         answered: {}; for each that is known to be dead, run: {} --force --claim {first}",
        claims.join(", "),
        context.format_command("break")
    );
    let is_overdue = context.epoch.is_some() && context.timer.has_passed_since(takeover, ANSWER_THRESHOLD);
    report_blocked(Reason::AdmissionUnconfirmed, message, None).filter(|_| is_overdue)
}

/// It is intended, so it does not count as blocked.
fn diagnose_suspension(context: &LockContext) -> Option<Diagnosis> {
    let (name, namespace) = (context.name(), &context.key.namespace);
    let message = format!(
        "{}; to end that, run: lockstile resume {name} -n {namespace}",
        context.lock.describe_suspension()?
    );
    Some(Diagnosis { is_blocked: false, cause: Cause::new(Reason::Suspended, message), pod: None })
}

fn diagnose_successor(status: &DistributedLockStatus) -> Option<Diagnosis> {
    let claimant = &status.successor.as_ref()?.claimant;
    let message = format!(
        "{} may have been granted by the previous leader, and the operator cannot update its claim {}; see the \
         operator's log for the API server's error",
        claimant.who(),
        claimant.claim
    );
    report_blocked(Reason::SuccessorUnsettled, message, claimant.pod.as_ref())
}

fn diagnose_recovery(status: &DistributedLockStatus) -> Option<Diagnosis> {
    let until = status.recovering_until.as_ref()?.0;
    let message = format!(
        "the backend may have lost data; so that every site can restore its holders, nothing is granted before \
         {until:.0}; no action is needed"
    );
    report_blocked(Reason::Recovering, message, None)
}

fn diagnose_other_holder(context: &LockContext, status: &DistributedLockStatus) -> Option<Diagnosis> {
    let other = status.other_holders.first().filter(|_| status.holders.is_empty())?;
    let message = match &other.site {
        Some(site) => format!(
            "held by {} at site {site}; only if that site and its holder are dead, run: {} --force --site {site}",
            other.holder_name,
            context.format_command("break")
        ),
        None => format!(
            "an outside client holds the key {}; only that client, or its expiry, releases it",
            status.key.as_deref().unwrap_or_default()
        ),
    };
    Some(Diagnosis {
        is_blocked: status.waiting > Some(0),
        cause: Cause::new(Reason::HeldElsewhere, message),
        pod: None,
    })
}

fn describe_state(context: &LockContext, status: &DistributedLockStatus) -> Cause {
    let LockContext { cache, key, .. } = *context;
    if let Some(holder) = status.holders.first() {
        let claim = context.find_claim(holder);
        let missing = claim.and_then(|claim| {
            claim
                .spec
                .locks
                .iter()
                .find(|lock| lock.name != context.name() && claim.grant(&lock.name).is_none())
        });
        let mut message = format!("held by {}", holder.claimant.who());
        message.extend(missing.map(|lock| format!(", which waits for lock {}", lock.name)));
        let pod = holder.claimant.pod.as_ref().and_then(|pod| cache.pod(&key.namespace, pod));
        message.extend(pod.and_then(|pod| find_nested_use(holder, pod)).map(|container| {
            let stop = format_stop_command(context, holder);
            format!(", and in use by a nested run or acquire in container {container}; if that has died, run: {stop}")
        }));
        message.extend(holder.owner.as_ref().map(|owner| format!(" until {owner} ends")));
        message.extend(holder.ttl_seconds.map(|ttl| format!(", with a TTL of {ttl}s")));
        // Any other hold ends by itself.
        let needs_release =
            holder.claimant.pod.is_none() && holder.wrapper.is_none() && holder.scope.is_none();
        message.extend(
            needs_release.then(|| format!("; to release it, run: {}", format_stop_command(context, holder))),
        );
        return Cause::new(Reason::Held, message);
    }
    if let Some(end) = status.cooling.iter().map(|cooling| cooling.until.0).min() {
        return Cause::new(Reason::CoolingDown, format!("in its cooldown (cooldownSeconds) until {end:.0}"));
    }
    let gated = status.queue.iter().find_map(|waiter| {
        let pod = waiter.claimant.pod.as_ref()?;
        let gate = cache.pod(&key.namespace, pod)?.find_other_gate()?;
        Some(format!("; pod {} is passed over while it has the scheduling gate {gate}", pod.name))
    });
    Cause::new(Reason::Free, format!("nobody holds the lock{}", gated.unwrap_or_default()))
}
