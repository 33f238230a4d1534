//! What `run` and `acquire` share: the flags that describe a claim, and the wait that they limit.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::exit;
use crate::api::{IfBusy, LockClaimSpec, LockRequest, Mode, PermitCount, Scope, duration, names};
use crate::client::claim_builder::NONBLOCK_TIMEOUT;
use crate::client::local_lock::LocalLock;
use crate::client::lookup::describe_lock;
use crate::client::nesting::{EnclosingHold, HoldSnapshot};
use crate::client::progress::{clear_status_line, say};
use crate::client::protocol::{Failure, Hold};
use crate::client::{ClaimHandle, Session};
use crate::signals::{self, ReceivedSignal, Signals};

/// For a claim that a lease or the supervisor removes anyway.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(10);
/// For a withdrawal during an outage, and for the operator to delete a withdrawn claim.
const SHORT_TIMEOUT: Duration = Duration::from_millis(600);
/// For a claim that could otherwise become a hold after `acquire` has failed.
const REQUIRED_WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct AcquireOptions {
    /// The DistributedLocks to hold together
    #[arg(required = true, value_name = "LOCK", num_args = 1..=names::MAX_LOCKS, value_parser = parse_lock)]
    pub locks: Vec<String>,
    /// Hold in Shared mode, which excludes only Exclusive holders [default: Exclusive]
    #[arg(short, long)]
    shared: bool,
    /// Create each missing lock as an embedded mutex, which is deleted when idle
    #[arg(long)]
    create: bool,
    /// Take an independent lock for this key, with the named lock's spec
    #[arg(long, value_name = "KEY", value_parser = names::parse_key)]
    pub partition: Option<String>,
    /// How many permits to take of each lock: a number, or all [default: 1]
    #[arg(long, value_name = "COUNT", conflicts_with = "shared")]
    permits: Option<PermitCount>,
    /// Job: share one hold among all pods of this pod's Job
    #[arg(long, hide = true, conflicts_with = "holder")]
    scope: Option<Scope>,
    /// Exit 1 instead of waiting if a lock is busy
    #[arg(long)]
    pub nonblock: bool,
    /// Exit 1 if a lock is still busy after this time, such as 30 or 2m; 0 is --nonblock
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Queue priority; a higher number is granted first [default: 0]
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Text shown with the holder in the lock's status
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
}

fn parse_lock(text: &str) -> Result<String, String> {
    names::parse_lock_name(text).map_err(|error| format!("{error}; a command goes after --"))
}

pub fn parse_reason(text: &str) -> Result<String, &'static str> {
    (text.chars().count() <= 256).then(|| text.into()).ok_or("a reason has at most 256 characters")
}

impl AcquireOptions {
    pub fn check_scope(&self, session: &Session) -> Result<(), &'static str> {
        let is_valid = self.scope != Some(Scope::Job) || session.pod.is_some();
        is_valid.then_some(()).ok_or("--scope Job needs a pod of the lock's namespace")
    }

    pub fn check_duplicate_locks(&self) -> Result<(), String> {
        match self.locks.iter().enumerate().find(|(index, name)| self.locks[..*index].contains(name)) {
            Some((_, name)) => Err(format!(
                "lock {name} is named twice; a claim takes one permit of each lock, or as many as --permits"
            )),
            None => Ok(()),
        }
    }

    pub fn get_mode(&self) -> Mode {
        if self.shared { Mode::Shared } else { Mode::Exclusive }
    }

    fn is_nonblocking(&self) -> bool {
        self.nonblock || self.timeout == Some(Duration::ZERO)
    }

    fn build_requests(&self) -> Vec<LockRequest> {
        let (mode, partition, permits) = (self.get_mode(), &self.partition, self.permits);
        let build_request =
            |name: &String| LockRequest { name: name.clone(), mode, partition: partition.clone(), permits };
        self.locks.iter().map(build_request).collect()
    }

    /// For the locks that no `enclosing` hold covers. The holder is `holder_name`, or else the session's pod.
    pub fn build_spec(
        &self,
        session: &Session,
        holder_name: Option<String>,
        enclosing: &[EnclosingHold],
    ) -> LockClaimSpec {
        let mut locks = self.build_requests();
        locks.retain(|lock| enclosing.iter().all(|hold| hold.lock != lock.name));
        LockClaimSpec {
            locks,
            create: self.create.then_some(true),
            scope: self.scope.filter(|scope| *scope == Scope::Job),
            pod: session.pod.as_ref().filter(|_| holder_name.is_none()).map(|identity| identity.pod.clone()),
            holder_name,
            reason: self.reason.clone(),
            priority: self.priority,
            if_busy: self.is_nonblocking().then_some(IfBusy::Skip),
            ..Default::default()
        }
    }
}

/// Why a command did not get its locks.
pub enum WaitError {
    Interrupted(ReceivedSignal),
    Failed(Failure),
}

impl<E: Into<anyhow::Error>> From<E> for WaitError {
    fn from(error: E) -> Self {
        Self::Failed(error.into().downcast().unwrap_or_else(|error: anyhow::Error| {
            Failure::Unavailable(
                error.downcast_ref().map_or_else(|| format!("{error:#}"), crate::cluster::describe),
            )
        }))
    }
}

impl WaitError {
    /// Returns the exit code.
    pub fn report(self, busy_code: Option<u8>) -> u8 {
        match self {
            Self::Interrupted(signal) => {
                if signal.is_ctrl_c() {
                    signals::raise_sigint();
                }
                signal.exit_code()
            }
            Self::Failed(failure) => {
                say(failure.to_string());
                if matches!(failure, Failure::Busy(_)) {
                    busy_code.unwrap_or(exit::BUSY)
                } else {
                    exit::UNAVAILABLE
                }
            }
        }
    }
}

pub async fn run_until_interrupted<T>(
    signals: &Signals,
    work: impl Future<Output = T>,
) -> Result<T, WaitError> {
    tokio::select! {
        biased;
        signal = signals.wait_for_stop_request() => Err(WaitError::Interrupted(signal)),
        output = work => Ok(output),
    }
}

/// One command's wait. Its timeout and the stop signals apply to all of its stages.
pub struct Wait<'a> {
    options: &'a AcquireOptions,
    session: &'a Session,
    signals: &'a Signals,
    start_time: Instant,
    timeout: Duration,
}

impl<'a> Wait<'a> {
    pub fn new(options: &'a AcquireOptions, session: &'a Session, signals: &'a Signals) -> Self {
        let timeout = if options.is_nonblocking() {
            NONBLOCK_TIMEOUT
        } else {
            options.timeout.unwrap_or(Duration::MAX)
        };
        Self { options, session, signals, start_time: Instant::now(), timeout }
    }

    /// None after the timeout.
    async fn run_stage<T>(&self, stage: impl Future<Output = T>) -> Result<Option<T>, WaitError> {
        let stage = timeout(self.timeout.saturating_sub(self.start_time.elapsed()), stage);
        let result = run_until_interrupted(self.signals, stage).await;
        clear_status_line();
        result.map(Result::ok)
    }

    fn add_timeout_context(&self, mut failure: Failure) -> WaitError {
        let (Failure::Busy(message) | Failure::Unavailable(message)) = &mut failure;
        let locks = describe_lock(&self.options.locks.join(", "), self.options.partition.as_deref());
        let timeout = humantime::format_duration(self.timeout);
        *message = format!("timed out after {timeout} waiting for {locks}: {message}");
        failure.into()
    }

    pub async fn run_request<T, E: Into<WaitError>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, WaitError> {
        let result = self.run_stage(request).await?.ok_or_else(|| {
            let error =
                self.session.retries.get_last_error().unwrap_or("the API server did not answer".into());
            self.add_timeout_context(Failure::Unavailable(error))
        });
        result?.map_err(Into::into)
    }

    /// The holds that this command is nested in, among those that `filter` accepts.
    pub async fn find_enclosing_holds(
        &self,
        filter: impl Fn(&EnclosingHold) -> bool,
    ) -> Result<Vec<EnclosingHold>, WaitError> {
        let requests = self.options.build_requests();
        let mut holds = self.run_request(HoldSnapshot::read(self.session, &requests)).await?.holds;
        holds.retain(filter);
        match holds
            .iter()
            .find_map(|hold| hold.describe_shortfall(self.options.get_mode(), self.options.permits))
        {
            Some(message) => Err(Failure::Unavailable(message).into()),
            None => Ok(holds),
        }
    }

    /// Waits for the other commands that are nested in `holds`, and returns the holds still in effect after that.
    pub async fn lock_locally(
        &self,
        holds: &[EnclosingHold],
        local_locks: &[LocalLock],
    ) -> Result<Vec<EnclosingHold>, WaitError> {
        for (hold, local_lock) in holds.iter().zip(local_locks) {
            let lock = local_lock.lock(hold, self.options.get_mode(), !self.options.is_nonblocking());
            let message = hold.describe_contention();
            match self.run_stage(lock).await?.transpose()? {
                Some(true) => {}
                Some(false) => return Err(Failure::Busy(message).into()),
                None => return Err(self.add_timeout_context(Failure::Busy(message))),
            }
        }
        if holds.is_empty() {
            return Ok(vec![]);
        }
        let names: Vec<_> = holds.iter().map(EnclosingHold::get_local_lock_name).collect();
        self.find_enclosing_holds(|hold| names.contains(&hold.get_local_lock_name())).await
    }

    /// Waits for the grant. After an error, the claim has been withdrawn.
    pub async fn wait_for_grant(&self, handle: &mut ClaimHandle) -> Result<Hold, WaitError> {
        let error = match self.run_stage(handle.wait_for_grant()).await {
            Ok(Some(Ok(hold))) => return Ok(hold),
            Ok(Some(Err(failure))) => failure.into(),
            Ok(None) => self.add_timeout_context(handle.explain_timeout().await),
            Err(interrupted) => interrupted,
        };
        let is_failing = self.session.retries.get_last_error().is_some();
        let limit = if is_failing { SHORT_TIMEOUT } else { WITHDRAWAL_TIMEOUT };
        let desired = handle.protocol.desired().clone();
        let is_required =
            |handle: &ClaimHandle| desired.spec.wrapper.is_none() && handle.protocol.may_leave_hold();
        let mut result = timeout(limit, handle.withdraw()).await;
        if result.is_err() && is_required(handle) {
            result = timeout(REQUIRED_WITHDRAWAL_TIMEOUT, handle.withdraw()).await;
        }
        let name = kube::ResourceExt::name_any(&desired);
        match result {
            Ok(Ok(Some(hold))) => return Ok(hold),
            Ok(Ok(None)) if handle.observed().is_some() => {
                let _ = timeout(SHORT_TIMEOUT, self.session.wait_for_deletion(&name)).await;
            }
            Ok(Ok(None)) => {}
            Ok(Err(failure)) => say(format!("cannot withdraw claim {name}: {failure}")),
            Err(_) => {}
        }
        if is_required(handle) {
            say(format!(
                "claim {name} was not withdrawn and may hold its locks; end it with `lockstile release`"
            ));
        }
        Err(error)
    }
}
