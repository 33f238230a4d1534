//! The recovery period: after a shared key may have lost data, no site grants until all have restored their holders.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::context::LockContext;
use super::sync_state::BackendSyncState;
use crate::api::{Cause, READY, Reason, condition};
use crate::clock::add_delay;

const RECOVERY_PERIOD: Duration = Duration::from_secs(30);

/// None if the lock is not recovering. `backend_error` is why the backend is unusable now.
pub fn get_recovery_deadline(
    context: &LockContext,
    sync: &BackendSyncState,
    backend_error: Option<&Cause>,
) -> Option<MicroTime> {
    let (old, timer) = (context.lock.state(), context.timer);
    let new_deadline = add_delay(timer.now.wall, RECOVERY_PERIOD);
    let deadline = match (&old.data_id, sync.queue(), &old.recovering_until) {
        (Some(data_id), Some(queue), _) if *data_id != queue.data_id => new_deadline,
        (_, _, Some(deadline)) => deadline.0,
        (None, ..) if sync.shared_location().is_some() && suspects_loss(context, backend_error) => {
            new_deadline
        }
        _ => return None,
    };
    // Holders can be restored only while the backend is usable, so only that time counts.
    let Some(since) = sync.usable_since else { return Some(MicroTime(deadline)) };
    let deadline = deadline.max(add_delay(since, RECOVERY_PERIOD));
    (!timer.has_passed_since(deadline, Duration::ZERO)).then_some(MicroTime(deadline))
}

/// A lock that has never read its key cannot detect a loss, so it assumes one after an outage. A new partition has
/// observed nothing yet, but its parent has.
fn suspects_loss(context: &LockContext, backend_error: Option<&Cause>) -> bool {
    let is_outage = |reason| matches!(reason, Some(Reason::BackendUnavailable | Reason::UnsafeBackend));
    is_outage(backend_error.map(|error| error.reason))
        || context.cache.parent_of(context.lock).map(|parent| parent.state()).is_some_and(|parent| {
            parent.recovering_until.is_some()
                || is_outage(condition(&parent.conditions, READY).and_then(Reason::of))
        })
}
