//! The client's side of a lease. A deadline counts from when an acknowledged heartbeat was *sent*, which is
//! before the operator can have started its own count, so no two clocks are compared.

use std::collections::BTreeMap;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::api::LockClaim;
use crate::retry::Backoff;

const HOLDER_BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(250));

#[cfg(target_os = "linux")]
const BOOT_CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
/// On macOS this clock includes sleep, and `Instant` does not.
#[cfg(target_os = "macos")]
const BOOT_CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// Unlike `Instant`, this clock advances while the machine is suspended.
pub fn read_boot_time() -> Duration {
    // Without a clock, every deadline has passed.
    clock_gettime(BOOT_CLOCK).map_or(Duration::MAX / 2, Into::into)
}

/// When to stop the work, in boot time, unless a later heartbeat is acknowledged.
#[derive(Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline {
    /// After this, too little of the lease remains to start the work.
    pub start_by: Duration,
    pub terminate: Duration,
    pub kill: Duration,
}

#[derive(Clone, Debug)]
pub struct LeaseTracker {
    duration: Duration,
    /// By heartbeat number. The request that created the claim is heartbeat 0.
    send_times: BTreeMap<i64, Duration>,
    last_number: i64,
    /// When the last successful heartbeat was sent.
    last_success: Option<Duration>,
    retry: Option<HeartbeatRetry>,
}

/// A holder retries quickly and a waiter slowly, so that after an outage the holders' renewals come first.
#[derive(Clone, Copy, Debug)]
struct HeartbeatRetry {
    holder: (Backoff, Duration),
    waiter: (Backoff, Duration),
}

impl LeaseTracker {
    pub fn new(lease_seconds: u32) -> Self {
        let duration = Duration::from_secs(lease_seconds.into());
        Self { duration, send_times: BTreeMap::new(), last_number: 0, last_success: None, retry: None }
    }

    /// `send_time` is None unless this very request created the claim: an earlier attempt may have done so,
    /// and then the operator's count started earlier too.
    pub fn record_create(&mut self, send_time: Option<Duration>) {
        self.send_times = send_time.map(|time| (0, time)).into_iter().collect();
        (self.last_success, self.retry) = (send_time, None);
    }

    pub fn get_heartbeat_time(&self, claim: &LockClaim) -> Duration {
        match self.retry {
            Some(retry) if claim.grants().is_empty() => retry.waiter.1,
            Some(retry) => retry.holder.1,
            None => {
                self.last_success.map_or(Duration::ZERO, |time| time + self.get_heartbeat_interval(claim))
            }
        }
    }

    /// A heartbeat conflicts with the operator's write that acknowledges the previous one, so it waits for that. The
    /// wait is short enough for a client with a silent watch, which sees acknowledgements only in its own responses.
    fn get_heartbeat_interval(&self, claim: &LockClaim) -> Duration {
        match get_acknowledged_heartbeat(claim) {
            Some(number) if Some(number) < claim.spec.renewals => self.duration * 3 / 10,
            _ => self.duration / 5,
        }
    }

    /// Short, so that a dead connection does not use up the lease, and waiters' requests do not accumulate.
    pub fn get_heartbeat_timeout(&self) -> Duration {
        self.retry.map_or(Duration::from_secs(2), |_| Duration::from_secs(4).max(self.duration / 5))
    }

    /// Every attempt has its own number, so an acknowledgement identifies one send time.
    pub fn start_heartbeat(&mut self, claim: &LockClaim, now: Duration) -> i64 {
        self.last_number = self.last_number.max(claim.spec.renewals.unwrap_or(0)) + 1;
        self.send_times.retain(|_, time| *time + self.duration > now);
        self.send_times.insert(self.last_number, now);
        self.last_number
    }

    pub fn record_success(&mut self, send_time: Duration) {
        (self.last_success, self.retry) = (Some(send_time), None);
    }

    pub fn record_failure(&mut self, now: Duration) {
        let initial = (HOLDER_BACKOFF, Backoff::new(self.duration / 5, self.duration / 3));
        let (mut holder, mut waiter) = self.retry.map_or(initial, |retry| (retry.holder.0, retry.waiter.0));
        let jitter_seed = now.as_nanos() as u64;
        // A waiter keeps its position only if it retries before its lease expires.
        let remaining = self.last_success.and_then(|time| (time + self.duration).checked_sub(now));
        let max_delay = remaining.map_or(Duration::MAX, |remaining| (remaining / 2).max(self.duration / 10));
        let holder_time = now + holder.next_delay(jitter_seed);
        let waiter_time = now + waiter.next_delay(jitter_seed).min(max_delay);
        self.retry = Some(HeartbeatRetry { holder: (holder, holder_time), waiter: (waiter, waiter_time) });
    }

    pub fn get_deadline(&self, claim: &LockClaim) -> Option<Deadline> {
        let send_time = *self.send_times.get(&get_acknowledged_heartbeat(claim)?)?;
        let add_tenths = |count| send_time + self.duration * count / 10;
        Some(Deadline { start_by: add_tenths(5), terminate: add_tenths(8), kill: add_tenths(9) })
    }
}

/// The last heartbeat that all of the claim's locks have acknowledged.
pub fn get_acknowledged_heartbeat(claim: &LockClaim) -> Option<i64> {
    claim.grants().iter().map(|grant| grant.renewals).min().flatten().filter(|_| claim.is_granted())
}
