//! Explains a wait: the claim's queue position while it lasts, and the cause when it times out.

use std::convert::Infallible;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::{sleep, timeout};

use super::progress::{say, show_status_line};
use super::protocol::Failure;
use super::session::Session;
use crate::api::{BLOCKED, DistributedLock, IfBusy, LockClaim, Reason, condition};
use crate::retry::Backoff;

const READ_TIMEOUT: Duration = Duration::from_secs(3);

/// Those of the claim's locks that can be read in time.
async fn read_locks(session: &Session, claim: &LockClaim) -> Vec<DistributedLock> {
    let reads = claim.spec.locks.iter().map(|lock| timeout(READ_TIMEOUT, session.get_lock_object(lock)));
    join_all(reads).await.into_iter().flatten().flatten().flatten().collect()
}

/// Polls, more slowly as the queue grows: if every waiter watched the lock, each handoff would cost the API
/// server a message per waiter.
pub async fn report_position(session: &Session, claim: &LockClaim) -> Infallible {
    let (mut last_message, mut backoff) =
        (String::new(), Backoff::new(Duration::from_secs(2), Duration::from_secs(15)));
    let interval = Duration::from_secs(if stderr().is_terminal() { 1 } else { 2 });
    sleep(Duration::from_millis(500)).await;
    loop {
        let locks = read_locks(session, claim).await;
        // Of several locks, a free one is not the cause of the wait.
        let blocking = locks.iter().filter(|lock| {
            claim.spec.locks.len() == 1 || lock.state().held_by.is_some() || lock.state().blockage().is_some()
        });
        let message =
            blocking.filter_map(|lock| describe_position(lock, claim)).collect::<Vec<_>>().join("; ");
        if !message.is_empty() && stderr().is_terminal() {
            show_status_line(&message);
        } else if !message.is_empty() && message != last_message {
            say(&message);
            last_message = message;
        }
        match locks.iter().map(|lock| lock.state().waiting.unwrap_or(0)).max() {
            Some(waiter_count) => {
                backoff.reset();
                sleep(interval.max(Duration::from_millis(50) * waiter_count)).await;
            }
            None => backoff.sleep().await,
        }
    }
}

fn is_held_by(lock: &DistributedLock, claim: &LockClaim) -> bool {
    lock.state().holders.iter().any(|holder| holder.claimant.claim == claim.name_any())
}

fn describe_pending_grant(lock: &DistributedLock, claim: &LockClaim) -> Option<String> {
    let blocked = lock.state().blockage().filter(|blocked| blocked.reason == Reason::GrantPending)?;
    is_held_by(lock, claim).then(|| blocked.message.clone())
}

fn describe_position(lock: &DistributedLock, claim: &LockClaim) -> Option<String> {
    let status = lock.state();
    let position = match status.queue.iter().position(|waiter| waiter.claimant.claim == claim.name_any()) {
        _ if is_held_by(lock, claim) => return describe_pending_grant(lock, claim),
        Some(index) => format!("place {} in the queue", index + 1),
        None if status.waiting > Some(status.queue.len() as u32) => {
            format!("behind {} or more", status.queue.len())
        }
        None => return None,
    };
    let holder = status.held_by.as_ref().map(|name| format!(", held by {name}")).unwrap_or_default();
    let blocked = condition(&status.conditions, BLOCKED).filter(|blocked| {
        blocked.reason == Reason::Suspended
            || (blocked.status == "True" && blocked.reason != Reason::NotReady)
    });
    let blocked = blocked.map(|blocked| format!(" ({})", blocked.message)).unwrap_or_default();
    Some(format!("waiting for {}: {position}{holder}{blocked}", lock.describe()))
}

/// Only a lock that is really held, or suspended, counts as busy, since a caller may then skip its work.
pub async fn explain_timeout(
    session: &Session,
    desired: &LockClaim,
    observed: Option<&LockClaim>,
) -> Failure {
    if let Some(error) = session.retries.get_last_error() {
        return Failure::Unavailable(error);
    }
    let locks = read_locks(session, desired).await;
    if let Some(message) = locks.iter().find_map(|lock| describe_pending_grant(lock, desired)) {
        return Failure::Unavailable(message);
    }
    let holder =
        locks.iter().filter(|lock| !is_held_by(lock, desired)).find_map(|lock| lock.state().held_by.as_ref());
    let is_nonblocking = desired.spec.if_busy == Some(IfBusy::Skip);
    match (observed.and_then(LockClaim::condition).filter(|granted| granted.status != "True"), holder) {
        (Some(granted), _) if granted.reason == Reason::Suspended => Failure::Busy(granted.message.clone()),
        (Some(granted), _) if granted.reason != Reason::Waiting || is_nonblocking => {
            Failure::Unavailable(granted.message.clone())
        }
        (_, Some(holder)) if !is_nonblocking => Failure::Busy(format!("held by {holder}")),
        (Some(granted), _) => Failure::Busy(granted.message.clone()),
        _ => Failure::Unavailable("the operator did not answer; is it running?".into()),
    }
}
