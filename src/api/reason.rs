//! The reasons of conditions and Events. A variant's name is its stored form.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

#[derive(Deserialize, Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    // A live claim's condition Granted.
    Granted,
    /// The leader may grant it directly.
    Admitted,
    Waiting,
    LockNotFound,
    LockNotReady,
    Unsupported,
    Suspended,

    // A claim that ended before its work started. NodeLost is also a lock's.
    Busy,
    Unavailable,
    PodGone,
    PodTerminating,
    NodeLost,
    Superseded,
    TimedOut,

    // A claim whose work has stopped.
    PodStopped,
    ContainerEnded,
    UntilReached,
    LeaseExpired,
    Broken,
    OwnerEnded,
    TtlExpired,
    Idle,

    // The condition Ready of a lock or a backend.
    Ready,
    BackendNotFound,
    BackendUnavailable,
    BackendForbidden,
    KeyForbidden,
    AlgorithmMismatch,
    InvalidKey,
    ForeignKey,
    UnsafeBackend,
    SitesDisagree,
    Deleting,

    // A lock's condition Blocked.
    Free,
    Held,
    CoolingDown,
    HeldElsewhere,
    NotReady,
    Recovering,
    Conflict,
    GrantPending,
    HolderCannotStart,
    HolderCannotFinish,
    HolderTerminating,
    HolderUnconfirmed,
    HolderGone,
    HolderOverdue,
    RolloutDeadlock,
    SelfDeadlock,
    SuccessorUnsettled,
    AdmissionUnconfirmed,
    WaiterUnprotected,
    WaiterOutOfReach,

    // Events only.
    Released,
    Stopping,
    CannotClaim,
}

impl Reason {
    /// None for a reason that a later release added.
    pub fn of(condition: &Condition) -> Option<Self> {
        Self::parse(&condition.reason)
    }

    fn parse(text: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(text)).ok()
    }

    /// Whether a claim with this reason has ended, and its work is known to have stopped.
    pub fn proves_stop(self) -> bool {
        use Reason::*;
        matches!(
            self,
            PodStopped
                | ContainerEnded
                | UntilReached
                | LeaseExpired
                | Broken
                | OwnerEnded
                | TtlExpired
                | Idle
        )
    }

    /// Whether a claim with this reason ended without a grant. An earlier hold of its pod may still be running.
    pub fn cancels_wait(self) -> bool {
        use Reason::*;
        matches!(self, Busy | Unavailable | PodGone | PodTerminating | NodeLost | Superseded | TimedOut)
    }
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// Compares a condition's stored reason.
impl PartialEq<Reason> for String {
    fn eq(&self, reason: &Reason) -> bool {
        Reason::parse(self) == Some(*reason)
    }
}
