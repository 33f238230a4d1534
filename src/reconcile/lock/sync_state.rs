//! What the last sync showed of the lock's queue in the backend, and what that proves about each holder's entry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::location::Placement;
use super::mode_counts::is_in_conflict;
use crate::api::{Algorithm, BreakRequest, Cause, DistributedLock, Holder};
use crate::backend::queue::{BackendQueue, DesiredEntry, Entry, EntryVersion};
use crate::clock::{Now, RequeueTimer};
use crate::reconcile::action::{BackendLocation, Heartbeat, PendingSync};
use crate::retry::{Backoff, ERROR_MESSAGE_INTERVAL};

/// How long a dead site's waiters, and at least its leased holders, stay in the queue. It exceeds the time that
/// a change of leader takes.
pub const ENTRY_TTL: Duration = Duration::from_secs(15);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// There is no notification when a dead site's entry expires.
const OTHER_SITE_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Nor when an outside client deletes its Redis key, nor for any change to a private key.
const OUTSIDE_CLIENT_POLL_INTERVAL: Duration = Duration::from_millis(50);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(1));

/// Ordered by severity. An entry's state never improves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryState {
    #[default]
    Intact,
    /// The backend lost it, and a sync added it again.
    Restored,
    /// Its TTL may have run out, so another site may have held the lock since.
    Expired,
}

#[derive(Clone, Copy, Debug)]
pub struct Renewal {
    /// The heartbeat that may be acknowledged.
    pub renewals: i64,
    time: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EntryStatus {
    pub state: EntryState,
    pub renewal: Option<Renewal>,
}

#[derive(Clone, Debug, Default)]
enum LastSync {
    #[default]
    None,
    Failed {
        cause: Cause,
        since: Duration,
    },
    Succeeded {
        queue: BackendQueue,
        time: Duration,
    },
}

/// What a sync under the current epoch wrote.
#[derive(Clone, Debug)]
struct Written {
    entries: Vec<DesiredEntry>,
    heartbeats: Vec<Heartbeat>,
}

#[derive(Clone, Debug, Default)]
pub struct BackendSyncState {
    pub location: Option<BackendLocation>,
    pub is_reachable: bool,
    pub is_stale: bool,
    pub request_count: u64,
    /// Since when this process has had only successful syncs, and no error from the backend's health check.
    pub usable_since: Option<Timestamp>,
    /// The non-blocking claims that existed before the queue was read.
    pub non_blocking: BTreeSet<String>,
    /// By site ID, until the request's annotation is removed.
    pub completed_evictions: BTreeMap<String, BreakRequest>,
    last_sync: LastSync,
    written: Option<Written>,
    /// By claim UID.
    entry_statuses: BTreeMap<String, EntryStatus>,
    retry: Option<(Backoff, Duration)>,
}

impl BackendSyncState {
    pub fn queue(&self) -> Option<&BackendQueue> {
        if let LastSync::Succeeded { queue, .. } = &self.last_sync { Some(queue) } else { None }
    }

    pub fn error(&self) -> Option<&Cause> {
        if let LastSync::Failed { cause, .. } = &self.last_sync { Some(cause) } else { None }
    }

    pub fn entries(&self) -> &[Entry] {
        self.queue().map_or(&[], |queue| &queue.entries)
    }

    pub fn own_entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries()
            .iter()
            .filter(|entry| self.location.as_ref().is_some_and(|location| location.site.owns(entry)))
    }

    pub fn shared_location(&self) -> Option<&BackendLocation> {
        self.location.as_ref().filter(|location| location.site.shared)
    }

    pub fn get_entry(&self, holder: &Holder) -> EntryStatus {
        self.entry_statuses.get(&holder.claim_uid).copied().unwrap_or_default()
    }

    /// The token that the last sync issued for exactly this entry.
    pub fn find_token(&self, desired: &DesiredEntry) -> Option<i64> {
        let tokens = &self.queue().filter(|_| desired.granting && self.has_written(desired))?.tokens;
        tokens.iter().find(|(id, _)| *id == desired.id).map(|(_, token)| *token)
    }

    fn has_written(&self, desired: &DesiredEntry) -> bool {
        let mut entries = self.written.iter().flat_map(|written| &written.entries);
        entries.any(|entry| (&entry.id, entry.held, entry.ttl) == (&desired.id, desired.held, desired.ttl))
    }

    /// Whether the last sync wrote exactly these entries, and renewed them for these heartbeats.
    pub fn is_up_to_date(&self, entries: &[DesiredEntry], heartbeats: &[Heartbeat]) -> bool {
        self.written.as_ref().is_some_and(|written| {
            written.entries.len() == entries.len()
                && entries.iter().all(|entry| !entry.granting && self.has_written(entry))
                && heartbeats
                    .iter()
                    .all(|beat| !beat.awaits_acknowledgement || written.heartbeats.contains(beat))
        })
    }

    pub fn is_retry_due(&self, timer: &RequeueTimer) -> bool {
        self.retry.is_none_or(|(_, due)| timer.has_passed(due))
    }

    /// Whether the queue must be read or renewed although nothing changed at this site. Persistent entries on
    /// private keys are checked at a constant total rate, whatever `lock_count` is.
    pub fn needs_refresh(&self, has_waiters: bool, lock_count: usize, timer: &RequeueTimer) -> bool {
        let (Some(BackendLocation { site, .. }), LastSync::Succeeded { queue, time }) =
            (&self.location, &self.last_sync)
        else {
            return true;
        };
        let entries = || queue.entries.iter();
        let has_notifications = site.shared && site.algorithm != Some(Algorithm::SetNX);
        let interval = if has_waiters && !has_notifications && entries().any(|entry| entry.site.is_none()) {
            Some(OUTSIDE_CLIENT_POLL_INTERVAL)
        } else if has_waiters && entries().any(|entry| !site.owns(entry)) {
            Some(OTHER_SITE_POLL_INTERVAL)
        } else if site.shared || has_waiters || entries().any(|entry| !entry.pinned) {
            Some(RENEWAL_INTERVAL)
        } else {
            entries().next().map(|_| RENEWAL_INTERVAL.max(Duration::from_millis(20 * lock_count as u64)))
        };
        self.is_stale || interval.is_some_and(|interval| timer.has_passed(*time + interval))
    }

    pub fn observe_placement(&mut self, placement: &Placement) {
        if self.location != placement.location || !placement.is_reachable {
            self.location.clone_from(&placement.location);
            (self.last_sync, self.written, self.retry, self.usable_since) = Default::default();
        }
        self.is_reachable = placement.is_reachable;
        self.usable_since.take_if(|_| placement.error.is_some());
    }

    pub fn forget_removed_requests(&mut self, lock: &DistributedLock) {
        self.completed_evictions.retain(|id, done| {
            BreakRequest::list(lock).any(|(target, request)| (target, &request) == (id, done))
        });
    }

    /// Tokens and renewals from before a change of epoch prove nothing after it.
    pub fn invalidate_sync_state(&mut self) {
        self.written = None;
    }

    pub fn record_failure(&mut self, cause: Cause, now: Now) {
        let is_repeat = matches!(&self.last_sync, LastSync::Failed { cause: old, since }
            if old.reason == cause.reason && now.elapsed < *since + ERROR_MESSAGE_INTERVAL);
        if !is_repeat {
            self.last_sync = LastSync::Failed { cause, since: now.elapsed };
        }
        (self.written, self.usable_since) = (None, None);
        self.postpone_retry(now);
    }

    /// Returns the epoch of a later leader, if the queue shows one.
    pub fn record_success(&mut self, sync: PendingSync, queue: BackendQueue, now: Now) -> Option<i64> {
        let (site, request) = (&sync.location.site, &sync.request);
        let has_epoch = request.stamp != EntryVersion::default();
        let versions = queue.entries.iter().filter(|entry| site.owns(entry)).map(|entry| entry.stamp);
        let later_version = versions.max().filter(|version| has_epoch && *version > request.stamp);
        let is_authoritative = has_epoch && later_version.is_none();

        let statuses = sync.heartbeats.iter().map(|heartbeat| {
            let old = self.entry_statuses.get(&heartbeat.claim_uid).copied().unwrap_or_default();
            let new = request.wants.iter().find(|desired| desired.id == heartbeat.entry).map(|desired| {
                let has_conflict = is_in_conflict(site, &queue.entries, &desired.id, heartbeat.permits);
                let age = old.renewal.map(|renewal| now.elapsed.saturating_sub(renewal.time));
                let state =
                    old.state.max(classify_entry(&sync, &queue, desired, heartbeat, age, has_conflict));
                let is_renewed = is_authoritative
                    && !has_conflict
                    && (state != EntryState::Expired || desired.ttl.is_none());
                let renewal = Renewal { renewals: heartbeat.renewals, time: now.elapsed };
                EntryStatus { state, renewal: is_renewed.then_some(renewal).or(old.renewal) }
            });
            (heartbeat.claim_uid.clone(), new.unwrap_or(old))
        });
        self.entry_statuses = statuses.collect();

        let was_refused =
            |desired: &DesiredEntry| desired.granting && queue.tokens.iter().all(|(id, _)| *id != desired.id);
        let has_lost_race = !site.is_fair() && queue.entries.iter().any(|entry| !site.owns(entry));
        if later_version.is_some() || (request.wants.iter().any(was_refused) && !has_lost_race) {
            self.postpone_retry(now);
        } else {
            self.retry = None;
        }
        let entries = request.wants.iter().filter(|desired| !was_refused(desired)).cloned().collect();
        self.written = has_epoch.then_some(Written { entries, heartbeats: sync.heartbeats });
        self.completed_evictions.extend(sync.eviction);
        self.non_blocking = sync.non_blocking;
        self.usable_since.get_or_insert(now.wall);
        self.last_sync = LastSync::Succeeded { queue, time: now.elapsed };
        later_version.map(|version| version.epoch)
    }

    fn postpone_retry(&mut self, now: Now) {
        let (backoff, due) = self.retry.get_or_insert((BACKOFF, now.elapsed));
        *due = now.elapsed + backoff.next_delay(now.elapsed.subsec_nanos().into());
    }
}

/// What one sync shows about a holder's entry, which was last renewed `age` ago.
fn classify_entry(
    sync: &PendingSync,
    queue: &BackendQueue,
    desired: &DesiredEntry,
    heartbeat: &Heartbeat,
    age: Option<Duration>,
    has_conflict: bool,
) -> EntryState {
    // Nobody else can take a private key, and a new grant has no earlier entry to lose.
    if !sync.location.site.shared || desired.granting {
        return EntryState::Intact;
    }
    let was_missing = queue.added.contains(&desired.id);
    // The entry of a hold that has dropped its lease is not known to be persistent until that is acknowledged.
    match desired.ttl.or(heartbeat.awaits_acknowledgement.then_some(ENTRY_TTL)) {
        // Missing, although the backend lost no data.
        Some(_) if was_missing && sync.data_id.as_ref() == Some(&queue.data_id) => EntryState::Expired,
        Some(ttl) if age > Some(ttl) => EntryState::Expired,
        // An expired entry may find the key taken, or have been added again by a sync whose response was lost.
        Some(_) if has_conflict && age.is_none_or(|age| age >= ENTRY_TTL) => EntryState::Expired,
        _ if was_missing => EntryState::Restored,
        _ => EntryState::Intact,
    }
}
