//! Decides when to send a request to the backend, and builds it.

use super::break_request::find_eviction;
use super::context::LockContext;
use super::plan::Plan;
use super::reconciler::Epoch;
use super::shared_key::{Member, SharedKeyConfig};
use crate::api::LockClaim;
use crate::backend::queue::{DesiredEntry, EntryVersion, Request};
use crate::cache::get_uid;
use crate::reconcile::action::{Action, Heartbeat, PendingSync};

pub fn sync_backend(context: &LockContext, plan: &Plan) -> Option<Action> {
    let (sync, entries, committed) = (plan.sync, &plan.waiters.entries, context.lock.state());
    let location =
        sync.location.as_ref().filter(|_| sync.is_reachable && sync.is_retry_due(context.timer))?;
    // The first request after a failure only reads.
    let epoch = match (plan.epoch, sync.queue()) {
        (Epoch::Owned(epoch), Some(_)) => Some(epoch),
        _ => None,
    };
    let eviction = find_eviction(context, sync);
    let terms = sync.queue().filter(|_| location.site.shared).and_then(|queue| {
        let member = plan.desired.may_join_key.then(|| Member::new(location, context.lock));
        let evicted = eviction.as_ref().map(|eviction| eviction.site_id.as_str());
        SharedKeyConfig::update(queue.terms.as_deref(), &location.site.id, member, evicted)
    });
    let heartbeats = list_heartbeats(context, plan);
    let has_changes = epoch.is_some() && !sync.is_up_to_date(entries, &heartbeats);
    if !(plan.waiters.needs_refresh || has_changes || terms.is_some() || eviction.is_some()) {
        return None;
    }
    let request = Request {
        stamp: epoch.map(|epoch| EntryVersion { epoch, call: sync.request_count + 1 }).unwrap_or_default(),
        wants: entries.clone(),
        min_token: context
            .timer
            .now
            .wall
            .as_microsecond()
            .max(plan.desired.status.last_token.unwrap_or(0) + 1),
        last_token: committed.last_token.unwrap_or(0),
        confirm: plan.waiters.is_granting()
            || (plan.desired.status.recovering_until.is_some() && plan.desired.not_ready.is_none())
            || heartbeats.iter().any(|heartbeat| heartbeat.awaits_acknowledgement),
        terms,
        evict: eviction
            .as_ref()
            .filter(|eviction| eviction.removes_entries)
            .map(|eviction| eviction.site_id.clone()),
    };
    Some(Action::Sync(Box::new(PendingSync {
        location: location.clone(),
        request,
        heartbeats,
        non_blocking: context.cache.claims_on(context.key).non_blocking.clone(),
        data_id: committed.data_id.clone(),
        eviction: eviction.map(|eviction| (eviction.site_id, eviction.request)),
    })))
}

/// Whether the backend needs a change or a renewal, which only a sync with an epoch can make.
pub fn needs_epoch(context: &LockContext, plan: &Plan) -> bool {
    let (entries, stored) = (&plan.waiters.entries, || plan.sync.own_entries());
    let is_stored = |desired: &DesiredEntry| {
        stored().any(|entry| entry.id == desired.id && entry.held == desired.held && entry.pinned)
    };
    !plan.desired.status.admitted.is_empty()
        || entries.iter().any(|desired| desired.granting || desired.ttl.is_some())
        || list_heartbeats(context, plan).iter().any(|heartbeat| heartbeat.awaits_acknowledgement)
        || (stored().next().is_some()
            && !(stored().count() == entries.len() && entries.iter().all(is_stored)))
}

fn list_heartbeats(context: &LockContext, plan: &Plan) -> Vec<Heartbeat> {
    let build_heartbeat = |claim: Option<&LockClaim>, claim_uid: &str, entry: &str, permits| {
        let sent =
            claim.and_then(|claim| claim.spec.renewals.or(claim.spec.lease_duration_seconds.map(|_| 0)));
        let acknowledged = claim.and_then(|claim| claim.grant(context.name())?.renewals);
        Heartbeat {
            claim_uid: claim_uid.into(),
            entry: entry.into(),
            renewals: sent.unwrap_or(0),
            permits,
            awaits_acknowledgement: sent > acknowledged,
        }
    };
    let holders = plan.holders.active.iter().map(|holder| {
        let claim = context.find_claim(holder).map(|claim| &**claim);
        build_heartbeat(claim, &holder.claim_uid, &holder.entry, holder.permits(context.lock))
    });
    let next_holders = plan.waiters.queue.iter().filter(|waiter| waiter.entry.granting).map(|waiter| {
        build_heartbeat(
            Some(&waiter.claim),
            get_uid(&*waiter.claim),
            &waiter.entry.id,
            context.lock.permits(),
        )
    });
    holders.chain(next_holders).collect()
}
