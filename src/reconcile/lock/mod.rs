//! Grants and releases one lock. Each call evaluates the lock, and returns the first write that it needs.
//!
//! A grant takes several calls: finalizer (2), backend entry (4), commit (3), pod record, claim status (1).
//! A release: claim status (1) unless the holder ended its own claim, commit (3), backend entry (4), claim (8).

mod admission;
mod arbitration;
mod backend_sync;
mod break_request;
mod claim_recovery;
mod cleanup;
mod commit;
mod context;
mod data_loss;
mod diagnostics;
mod direct_holder;
mod holders;
mod joins;
mod location;
mod mode_counts;
mod on_demand;
mod permit_names;
mod plan;
mod reconciler;
mod rejections;
mod shared_key;
mod status;
mod status_report;
mod stop_reason;
mod supersede;
mod sync_state;
mod waiters;

use commit::CommitOrder::{AfterSync, BeforeSync, Cleanup, Deferred};
use context::LockContext;
use plan::Plan;
pub use reconciler::LockReconciler;

use super::action::Action;
use super::request::RetrySchedule;
use crate::api::Key;
use crate::cache::ClusterCache;
use crate::clock::RequeueTimer;

pub fn reconcile_lock(
    state: &mut LockReconciler,
    cache: &ClusterCache,
    key: &Key,
    timer: &RequeueTimer,
    retries: &RetrySchedule,
) -> Option<Action> {
    let Some(lock) = state.observe_lock(cache.lock(key)) else {
        return cleanup::clean_up_deleted_lock(cache, key, state);
    };
    let lock = &on_demand::resolve_spec(cache, lock);
    let context = &LockContext { cache, key, lock, timer, retries, epoch: state.epoch.get_owned() };

    let recovery = claim_recovery::find_unlisted_holders(context);
    let holders = holders::evaluate_holders(context, recovery, &state.holder_states, &state.sync);
    state.holder_states.clone_from(&holders.states);
    // 1. Claims get their committed grants, admissions and renewals, or are ended. This waits for nothing else.
    if let Some(action) = arbitration::update_membership(context, &holders)
        .or_else(|| holders::next_holder_action(context, &holders))
    {
        return Some(action);
    }

    let holders = joins::add_joined_holders(context, holders);
    let placement = location::resolve_location(context)?;
    state.sync.observe_placement(&placement);
    let holders = admission::admit_claims(context, holders, &placement);
    let sync = &state.sync;
    let desired = status::get_desired_status(context, &holders, &placement, sync);
    let waiters = waiters::select_waiters(context, &holders, &desired, sync);
    let plan = &Plan { holders, desired, waiters, sync, epoch: state.epoch };
    state.idle_since = timer.track_start(state.idle_since, cleanup::is_idle(context, plan, state.idle_since));
    state.unused_since = timer.track_start(state.unused_since, on_demand::is_unused(context));
    let order = commit::get_commit_order(context, plan);
    let commit =
        |stage| commit::commit_status(context, plan, state.last_commit, (order == stage).then_some(order)?);

    // Direct grants stop before an ordinary holder is committed, and resume once it has ended.
    arbitration::update_tokens(context, plan)
        // 2. The lock cannot be deleted while it is in use.
        .or_else(|| cleanup::add_finalizer(context, plan))
        // 3. A new epoch, a grant that the backend has confirmed, a join, or a release.
        .or_else(|| commit(BeforeSync))
        // 4. The backend gets the committed holders, the next holders and the waiters.
        .or_else(|| backend_sync::sync_backend(context, plan))
        // 5. An admission, or a release for which the backend offered no next holder, or was unavailable.
        .or_else(|| commit(AfterSync))
        // 6 to 11. Everything that exclusion depends on is committed by now.
        .or_else(|| rejections::reject_waiters(context, plan))
        .or_else(|| commit(Cleanup).or_else(|| commit(Deferred)))
        .or_else(|| cleanup::dismiss_ended_claims(context, plan))
        .or_else(|| break_request::remove_completed_request(context, plan))
        .or_else(|| cleanup::remove_finalizer(context, state.idle_since))
        .or_else(|| on_demand::delete_unused_lock(context, state.unused_since))
}
