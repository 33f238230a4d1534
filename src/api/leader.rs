//! The Lease by which replicas elect a leader, and by which `lockstile status` sees that there is one.

use std::time::Duration;

pub const LEASE_NAME: &str = "lockstile";
/// A standby takes over once the Lease has stood still for this long, by its own clock.
pub const TERM: Duration = Duration::from_secs(6);
pub const RENEWAL: Duration = Duration::from_millis(1500);
