//! The part of the lock's status that grants depend on.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use super::context::LockContext;
use super::data_loss::get_recovery_deadline;
use super::holders::Holders;
use super::location::Placement;
use super::on_demand::check_parent;
use super::shared_key::{Agreement, check_agreement};
use super::supersede::list_newest_requests;
use super::sync_state::BackendSyncState;
use crate::api::{Cause, Completion, Cooling, DistributedLockStatus, Reason, names, whole_seconds};
use crate::clock::{add_delay, from_seconds};

const MAX_COMPLETIONS: usize = 100;

pub struct DesiredStatus {
    /// Without the new holders, or the fields that only inform.
    pub status: DistributedLockStatus,
    pub not_ready: Option<Cause>,
    pub may_join_key: bool,
    /// Otherwise waiters only keep their queue positions.
    pub may_grant: bool,
}

pub fn get_desired_status(
    context: &LockContext,
    holders: &Holders,
    placement: &Placement,
    sync: &BackendSyncState,
) -> DesiredStatus {
    let old = context.lock.state();
    let data_id = sync.shared_location().and(sync.queue()).map(|queue| queue.data_id.clone());
    let mut not_ready = placement.error.clone().or(sync.error().cloned());
    let recovering_until = get_recovery_deadline(context, sync, not_ready.as_ref());
    let is_allowed = placement
        .error
        .as_ref()
        .is_none_or(|error| !matches!(error.reason, Reason::BackendForbidden | Reason::KeyForbidden));
    let site = placement.location.as_ref().map(|location| &location.site);
    let (admitted, ordinary) = holders.active.iter().cloned().partition(|holder| holder.admission.is_some());
    let mut status = DistributedLockStatus {
        holders: ordinary,
        admitted,
        first_direct_token: old.first_direct_token,
        successor: old.successor.clone().filter(|_| holders.has_unsettled_successor),
        cooling: list_cooldowns(context, holders),
        last_token: holders
            .all()
            .chain(old.successor.as_deref())
            .map(|holder| holder.fencing_token.saturating_abs())
            .max()
            .max(old.last_token),
        completions: list_completions(context, holders),
        newest_requests: list_newest_requests(context),
        epoch: old.epoch,
        data_id: data_id.or(old.data_id.clone()),
        recovering_until,
        backend: Some(context.lock.backend_name().into()),
        algorithm: site.and_then(|site| site.algorithm),
        key: site.filter(|_| is_allowed).map(|site| site.key.clone()).or(old.key.clone()),
        observed_generation: context.lock.metadata.generation,
        ..Default::default()
    };
    let agreement = check_agreement(context, sync);
    let may_grant = matches!(agreement, Agreement::Registered)
        && status.recovering_until.is_none()
        && status.successor.is_none();
    let parent_error = check_parent(context);
    if context.is_deleting() {
        not_ready = Some(describe_deletion(not_ready));
    } else if parent_error.is_some() {
        not_ready = parent_error;
    } else if let (None, Agreement::Refused { cause, site }) = (&not_ready, agreement) {
        (not_ready, status.disagreeing_site) = (Some(cause), site);
    }
    DesiredStatus {
        status,
        not_ready,
        may_join_key: placement.error.is_none() && !context.is_deleting() && check_parent(context).is_none(),
        may_grant,
    }
}

fn list_cooldowns(context: &LockContext, holders: &Holders) -> Vec<Cooling> {
    let end =
        add_delay(context.timer.now.wall, from_seconds(context.lock.spec.cooldown_seconds.unwrap_or(0)));
    // A shorter cooldownSeconds also applies to the cooldowns in progress.
    let old = context.lock.state().cooling.iter();
    let old = old.map(|old| Cooling { until: MicroTime(old.until.0.min(end)), ..old.clone() });
    // A hold has one cooldown, after the last of the holders that joined it.
    let mut tokens: BTreeSet<_> = holders.active.iter().map(|holder| holder.fencing_token).collect();
    let new = holders
        .ended
        .iter()
        .filter(|(holder, _)| context.may_hold(holder) && tokens.insert(holder.fencing_token))
        .map(|(holder, _)| {
            let ((mode, permits), permit_names) = (holder.get_share(), holder.permit_names.clone());
            Cooling { entry: holder.entry.clone(), mode, until: MicroTime(end), permits, permit_names }
        });
    let is_over = |cooling: &Cooling| {
        context.is_deleting() || context.timer.has_passed_since(cooling.until.0, Duration::ZERO)
    };
    old.chain(new).filter(|cooling| !is_over(cooling)).collect()
}

/// They are committed together with the release, so the next holder's grant sees them.
fn list_completions(context: &LockContext, holders: &Holders) -> Vec<Completion> {
    let mut completions = context.lock.state().completions.clone();
    for key in &holders.completed_keys {
        if completions.iter().all(|completion| completion.key != *key) {
            completions.push(Completion { key: key.clone(), time: whole_seconds(context.timer.now.wall) });
        }
    }
    completions.split_off(completions.len().saturating_sub(MAX_COMPLETIONS))
}

fn describe_deletion(backend_error: Option<Cause>) -> Cause {
    let obstacle = backend_error.map(|error| format!("; that needs the backend, but {}", error.message));
    let message = format!(
        "the lock is terminating and grants nothing; finalizer {} is removed when its holders have ended and their \
         entries are removed from the backend{}",
        names::FINALIZER,
        obstacle.unwrap_or_default()
    );
    Cause::new(Reason::Deleting, message)
}
