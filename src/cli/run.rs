use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use futures::future::OptionFuture;
use nix::libc::{SIGCHLD, SIGINT};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::acquire_options::{AcquireOptions, Wait, WaitError, run_until_interrupted};
use super::connection::Connection;
use super::exit::{self, report_usage_error};
use super::runtime::block_on;
use crate::api::{LockClaim, OnceState, duration, key_template, names};
use crate::client::claim_builder::{DEFAULT_GRACE, build_wrapper_claim};
use crate::client::direct_link::DirectLink;
use crate::client::local_lock::LocalLock;
use crate::client::lookup::join_named_hold;
use crate::client::nesting::{EnclosingHold, HOLDS_ENV, NestedMarker, read_inherited_holds};
use crate::client::progress::say;
use crate::client::protocol::{Failure, Step};
use crate::client::{ClaimHandle, Session};
use crate::probe::state;
use crate::procfs::Process;
use crate::retry::Backoff;
use crate::signals::{self, Signals};
use crate::supervisor::{
    CommandExit, Launch, Role, SupervisorCommand, SupervisorHandle, fork_supervisor, process, tree,
};

/// A free lock is granted sooner than this, and then needs no connection to the leader.
const CONNECT_DELAY: Duration = Duration::from_millis(40);

const EXAMPLES: &str = "\
Examples:
  lockstile run stock -- ./sell-tickets
  lockstile run nightly --nonblock --conflict-exit-code 0 -- ./report    Skip if busy
  lockstile run leader --lease 15s -- ./server                           Pass on if cut off
  lockstile run data --shared -- ./backup
  lockstile run deploy --create --partition org/repo -- ./deploy         One lock for each key
  lockstile run schema --once v42 -- ./migrate                           Until it has succeeded
  lockstile run deploy --holder run-7 -- ./step                          Under `acquire --holder`";

/// Hold locks while a command runs
///
/// Exits with the command's status, and forwards signals and stdio. The command gets the fencing token as
/// LOCKSTILE_TOKEN, and the names of its permits as LOCKSTILE_PERMITS. Its remaining processes are stopped before
/// the locks are released.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: AcquireOptions,
    /// Run under the existing hold of `acquire --holder NAME`, and exit 69 if that has ended
    #[arg(long, value_name = "NAME", value_parser = names::parse_holder_name)]
    holder: Option<String>,
    /// Wait for the locks, then exit 0 without running the command if one has already succeeded under this key
    #[arg(long, value_name = "KEY", value_parser = names::parse_key, conflicts_with_all = ["holder", "shared"])]
    once: Option<String>,
    /// Lease duration. If renewal fails, the command gets SIGTERM at 80% of it and SIGKILL at 90% [default: none
    /// in a pod, 30s elsewhere]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse_lease)]
    lease: Option<u32>,
    /// Time from SIGTERM to SIGKILL when the command's processes are stopped [default: the pod's grace period, or
    /// 10s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    grace: Option<Duration>,
    /// The exit code when --nonblock or --timeout finds a lock busy [default: 1]
    #[arg(short = 'E', long, value_name = "CODE")]
    conflict_exit_code: Option<u8>,
    /// The file from which a wrapped container's probes read whether its command has started
    #[arg(long, hide = true)]
    state_file: Option<PathBuf>,
    /// The command and its arguments, after --
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// What `run` must undo in the API. The supervisor does so if the client cannot.
#[derive(Serialize, Deserialize, Default)]
struct Cleanup {
    claim: Option<LockClaim>,
    markers: Vec<NestedMarker>,
}

impl Cleanup {
    async fn execute(&self, session: &Session, handle: Option<&mut ClaimHandle>) -> anyhow::Result<()> {
        OptionFuture::from(handle.map(ClaimHandle::release)).await.transpose()?;
        for marker in &self.markers {
            marker.clear(session).await?;
        }
        Ok(())
    }

    /// Runs `attempt` until it returns, the lease has expired, or a stop signal arrives. Returns false for a signal.
    async fn run_bounded(
        &self,
        attempt: impl Future<Output = anyhow::Result<()>>,
        signals: &Signals,
    ) -> anyhow::Result<bool> {
        let lease = self.claim.as_ref().and_then(|claim| claim.spec.lease_duration_seconds);
        let lease = lease
            .filter(|_| self.markers.is_empty())
            .map_or(Duration::MAX, |lease| Duration::from_secs(lease.into()));
        let stop_request = async {
            signals.wait_for_stop_request().await;
            // A signal that raced with the command's exit must not cancel a release that is about to succeed.
            sleep(Duration::from_millis(500)).await;
        };
        tokio::select! {
            result = timeout(lease, attempt) => result.unwrap_or(Ok(())).map(|()| true),
            () = stop_request => Ok(false),
        }
    }
}

pub fn run(connection: &Connection, mut args: Args) -> anyhow::Result<u8> {
    if let Err(message) = args.options.check_duplicate_locks() {
        return report_usage_error(&message);
    }
    if let Some(path) = &args.state_file {
        let partition_check = check_expanded("--partition", args.options.partition.as_deref());
        if let Err(message) = partition_check.and(check_expanded("--once", args.once.as_deref())) {
            return report_usage_error(&message);
        }
        // To skip the retry of a failed command would report success for work that was never done.
        args.options.nonblock &= !state::mark_waiting(path).with_context(|| describe_write_error(path))?;
    }
    let own_pod = Connection::of_this_pod();
    let connection = if args.state_file.is_some() { &own_pod } else { connection };
    // Both processes inherit these, so they stay locked until whichever survives has ended the work.
    let local_locks = args.options.locks.iter().map(|_| LocalLock::new()).collect::<Result<Vec<_>, _>>()?;
    let mask = signals::block()?;
    match fork_supervisor()? {
        Role::Supervisor(client) => {
            let Some(cleanup) = process::serve_client(client, &args.command, mask)? else { return Ok(0) };
            drop(local_locks);
            process::close_stdio()?;
            block_on(retry_cleanup(connection, serde_json::from_str(&cleanup)?))
        }
        Role::Client(pid, stream) => block_on(async {
            let (supervisor, signals) = (SupervisorHandle::new(pid, stream)?, Signals::new()?);
            let session = match run_until_interrupted(&signals, connection.session()).await {
                Ok(session) => session?,
                Err(interruption) => return Ok(interruption.report(None)),
            };
            let client = Client {
                args: &args,
                session,
                signals,
                supervisor,
                handle: None,
                cleanup: Cleanup::default(),
            };
            client.run_command(&local_locks).await
        }),
    }
}

/// The kubelet leaves `$(NAME)` in an argument if the container has no such variable. As a key, that text would be
/// the same for every release or tenant.
fn check_expanded(flag: &str, key: Option<&str>) -> Result<(), String> {
    key_template::list_references(key.unwrap_or_default()).next().map_or(Ok(()), |name| {
        Err(format!(
            "the key of {flag} contains $({name}), but the container's env and envFrom do not define {name}"
        ))
    })
}

fn describe_write_error(path: &std::path::Path) -> String {
    format!("cannot write {}", path.display())
}

async fn retry_cleanup(connection: &Connection, cleanup: Cleanup) -> anyhow::Result<u8> {
    let session = connection.session().await?;
    let mut handle = cleanup.claim.clone().map(|claim| ClaimHandle::new(&session, claim));
    let attempts = async {
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(15));
        while cleanup.execute(&session, handle.as_mut()).await.is_err() {
            backoff.sleep().await;
        }
        Ok(())
    };
    cleanup.run_bounded(attempts, &Signals::new()?).await.map(|_| 0)
}

/// The process that the user started.
struct Client<'a> {
    args: &'a Args,
    session: Session,
    signals: Signals,
    supervisor: SupervisorHandle,
    /// None if enclosing holds cover all of the locks.
    handle: Option<ClaimHandle>,
    cleanup: Cleanup,
}

impl Client<'_> {
    async fn run_command(mut self, local_locks: &[LocalLock]) -> anyhow::Result<u8> {
        if let Err(message) = self.args.options.check_scope(&self.session) {
            self.stop_supervisor().await;
            return report_usage_error(message);
        }
        let launch = match self.acquire_locks(local_locks).await {
            Ok(launch) => launch,
            Err(error) => {
                let has_claim = self.handle.as_ref().is_some_and(|handle| handle.protocol.needs_cleanup());
                if !has_claim && self.cleanup.markers.is_empty() {
                    self.stop_supervisor().await;
                }
                return Ok(error.report(self.args.conflict_exit_code));
            }
        };
        let (mut code, is_interrupted) = match launch {
            Some(launch) => self.launch_command(launch).await?,
            None => (0, false),
        };
        let session = Session { retries_forbidden: false, ..self.session.clone() };
        match self
            .cleanup
            .run_bounded(self.cleanup.execute(&session, self.handle.as_mut()), &self.signals)
            .await
        {
            Ok(true) => self.stop_supervisor().await,
            Ok(false) => {}
            Err(error) => {
                say(format!("the command exited with {code}, and its locks are still held: {error}"));
                code = if code == 0 { exit::UNAVAILABLE } else { code };
            }
        }
        if is_interrupted {
            signals::raise_sigint();
        }
        Ok(code)
    }

    /// Returns the result of `wait_for_exit`, after recording a success.
    async fn launch_command(&mut self, launch: Launch) -> anyhow::Result<(u8, bool)> {
        self.supervisor.send(SupervisorCommand::Start(launch)).await;
        let (code, is_interrupted) = self.wait_for_exit().await;
        // A lost lock gives `exit::LOST`, whatever the command's status.
        if let Some(handle) = self.handle.as_mut().filter(|_| code == 0 && self.args.once.is_some()) {
            handle.protocol.release_as_succeeded();
            self.cleanup.claim = Some(handle.protocol.desired().clone());
            self.supervisor.send(SupervisorCommand::SetCleanup(serde_json::to_string(&self.cleanup)?)).await;
        }
        if let Some(path) = self.args.state_file.as_ref().filter(|_| code == 0) {
            state::mark_succeeded(path)
                .unwrap_or_else(|error| say(format!("{}: {error}", describe_write_error(path))));
        }
        Ok((code, is_interrupted))
    }

    async fn stop_supervisor(&mut self) {
        self.supervisor.send(SupervisorCommand::Exit).await;
        let _ = nix::sys::wait::waitpid(self.supervisor.pid, None);
    }

    /// None if a command has already succeeded under --once.
    async fn acquire_locks(&mut self, local_locks: &[LocalLock]) -> Result<Option<Launch>, WaitError> {
        let Self { args, session, signals, supervisor, cleanup, .. } = self;
        let (wait, id) = (Wait::new(&args.options, session, signals), uuid::Uuid::new_v4().to_string());
        let mut holds = vec![];
        // --holder names the hold to run under, so no other applies.
        let enclosing =
            if args.holder.is_some() { vec![] } else { wait.find_enclosing_holds(|_| true).await? };
        if let Some(EnclosingHold { lock, claim, .. }) = enclosing.first().filter(|_| args.once.is_some()) {
            let message = format!(
                "--once needs its own claim, but lock {lock} is held by the enclosing claim {claim}; move --once there"
            );
            return Err(Failure::Unavailable(message).into());
        }
        for hold in wait.lock_locally(&enclosing, local_locks).await? {
            if let Some(claim) = hold.pod_claim.as_ref().filter(|claim| claim.spec.until.is_some()) {
                let marker = NestedMarker::for_command(&hold.claim, &id);
                cleanup.markers.push(marker.clone());
                supervisor.send(SupervisorCommand::SetCleanup(serde_json::to_string(cleanup)?)).await;
                if !wait.run_request(marker.add(session, claim)).await? {
                    continue;
                }
            }
            holds.push(hold);
        }
        let mut deadline = None;
        if holds.len() < args.options.locks.len() {
            let mut spec = args.options.build_spec(session, None, &holds);
            (spec.lease_duration_seconds, spec.once) = (args.lease, args.once.clone());
            if let Some(holder) = &args.holder {
                wait.run_request(join_named_hold(session, holder, &mut spec)).await?;
            }
            let desired = cleanup.claim.insert(build_wrapper_claim(spec, session, &id)).clone();
            supervisor.send(SupervisorCommand::SetCleanup(serde_json::to_string(cleanup)?)).await;
            let handle = self.handle.insert(match desired.spec.may_be_admitted(false) {
                true => {
                    ClaimHandle::with_direct_link(session, desired, DirectLink::new(CONNECT_DELAY), false)
                }
                false => ClaimHandle::new(session, desired),
            });
            let hold = wait.wait_for_grant(handle).await?;
            deadline = hold.deadline;
            let claim = handle.observed().context("the granted claim is missing")?;
            let has_succeeded = claim.grants().iter().any(|grant| grant.once == Some(OnceState::Succeeded));
            if let Some(key) = args.once.as_ref().filter(|_| has_succeeded) {
                say(format!("not running the command: one has already succeeded under --once {key}"));
                return Ok(None);
            }
            let granted =
                claim.spec.locks.iter().filter_map(|request| EnclosingHold::from_grant(claim, request));
            holds.extend(granted.map(|granted| match granted.token {
                ..0 => EnclosingHold { token: hold.token, ..granted },
                _ => granted,
            }));
        }
        let grace = holds.iter().find_map(|hold| hold.grace);
        let grace = args.grace.or(grace).unwrap_or(DEFAULT_GRACE);
        let environment = build_environment(&args.options, holds, grace)?;
        if let Some(path) = &args.state_file {
            state::mark_holding(path).with_context(|| describe_write_error(path))?;
        }
        Ok(Some(Launch { environment, deadline, grace }))
    }

    /// Returns the exit code once the whole process tree has exited, and whether Ctrl-C ended the command.
    async fn wait_for_exit(&mut self) -> (u8, bool) {
        let (mut is_lost, mut has_ctrl_c) = (false, false);
        let exit = loop {
            let (command, cause) = tokio::select! {
                biased;
                exit = self.supervisor.receive() => break exit,
                signal = self.signals.next() => {
                    has_ctrl_c |= signal.is_ctrl_c();
                    if signal.number == SIGCHLD {
                        self.supervisor.send_sigcont();
                        continue;
                    }
                    (SupervisorCommand::Signal(signal), None)
                }
                Some(step) = OptionFuture::from(self.handle.as_mut().map(ClaimHandle::advance)) => match step {
                    Some(Step::Extend(deadline)) => (SupervisorCommand::Extend(deadline), None),
                    Some(Step::Stop(cause)) => (SupervisorCommand::Terminate, Some(cause)),
                    Some(Step::Kill(cause)) => (SupervisorCommand::Kill, Some(cause)),
                    _ => continue,
                },
            };
            self.supervisor.send(command).await;
            if let Some(cause) = cause.filter(|_| !is_lost) {
                is_lost = true;
                say(format!("stopping the command: {cause}"));
            }
        };
        match exit {
            Some(CommandExit::Code(code)) if !is_lost => {
                return (code, has_ctrl_c && i32::from(code) == 128 + SIGINT);
            }
            Some(CommandExit::Code(_)) => {}
            Some(CommandExit::LeaseExpired) => {
                say("stopped the command: no heartbeat was acknowledged within 80% of the lease")
            }
            None => {
                tree::kill_descendants().await;
                say(format!(
                    "stopped the command: supervisor process {} exited unexpectedly",
                    self.supervisor.pid
                ));
            }
        }
        (exit::LOST, false)
    }
}

/// Gives the command its fencing token and permit names, and makes this process the enclosing `run` of `holds`.
fn build_environment(
    options: &AcquireOptions,
    holds: Vec<EnclosingHold>,
    grace: Duration,
) -> anyhow::Result<Vec<(String, String)>> {
    let first_hold =
        holds.iter().find(|hold| hold.lock == options.locks[0]).context("no fencing token was granted")?;
    let (token, permit_names) = (first_hold.token, first_hold.permit_names.join(","));
    let (run_process, mode) = (Process::find(std::process::id()).ok(), options.get_mode());
    let mut all_holds = read_inherited_holds();
    all_holds.extend(holds.into_iter().map(|hold| EnclosingHold {
        run_process,
        mode,
        grace: Some(grace),
        ..hold
    }));
    Ok(vec![
        (names::TOKEN_ENV.into(), token.to_string()),
        (names::PERMITS_ENV.into(), permit_names),
        (HOLDS_ENV.into(), serde_json::to_string(&all_holds)?),
    ])
}
