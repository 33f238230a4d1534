use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use kube::ResourceExt;
use tokio::time::timeout;

use super::acquire_options::{AcquireOptions, Wait, WaitError, run_until_interrupted};
use super::connection::Connection;
use super::exit::report_usage_error;
use super::runtime::block_on;
use super::{nested_holder, output};
use crate::api::{LockClaim, Owner, Until, duration, names};
use crate::client::claim_builder::{DEFAULT_LEASE_SECONDS, annotate_creator};
use crate::client::local_lock::LocalLock;
use crate::client::nesting::{EnclosingHold, NestedMarker, is_acquired_by_ancestor, is_acquired_here};
use crate::client::progress::say;
use crate::client::{ClaimHandle, Session};
use crate::signals::{self, Signals};

const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TTL_SECONDS: u32 = 31_536_000;

const EXAMPLES: &str = "\
Examples:
  lockstile acquire stock                    As an init container: the pod holds it until it ends
  lockstile acquire starts --until Ready     ...or until it is Ready
  lockstile acquire stock --holder deploy-42 --reason 'schema change'
  lockstile acquire deploy --holder run-7 --ttl 10m    Then: lockstile run deploy --holder run-7 -- ./step
  lockstile acquire reboot --holder node-1 --owner node/node-1";

/// Wait for locks, then exit holding them
///
/// Prints the fencing token. Asking again for what is already held succeeds at once.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: AcquireOptions,
    /// Hold under this name, apart from any pod, until released. Required outside a pod
    #[arg(long, value_name = "NAME", value_parser = names::parse_holder_name)]
    holder: Option<String>,
    /// When the pod's hold ends: Terminated (the default), Initialized or Ready
    #[arg(long, conflicts_with = "holder", value_name = "WHEN")]
    until: Option<Until>,
    /// Also write the fencing token to this file
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Write the names of the first lock's permits to this file, separated by commas
    #[arg(long, value_name = "FILE")]
    permits_file: Option<PathBuf>,
    /// End the named hold when this job or pod has finished, or this node is deleted
    #[arg(long, requires = "holder", value_name = "KIND/NAME", value_parser = parse_owner)]
    owner: Option<Owner>,
    /// End the named hold after this long with no `run --holder` under it
    #[arg(long, requires = "holder", value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<u32>,
}

/// Also reads the output of `kubectl get -o name`, such as job.batch/NAME.
fn parse_owner(text: &str) -> Result<Owner, String> {
    let text = text.trim().to_ascii_lowercase();
    let is_valid = |name: &str| {
        (1..=253).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let (kind, name) = (text.split_once('/').filter(|(_, name)| is_valid(name)))
        .ok_or("expected job/NAME, pod/NAME or node/NAME")?;
    Ok(Owner { kind: kind.trim_end_matches(".batch").parse()?, name: name.into(), uid: None })
}

fn parse_ttl(text: &str) -> Result<u32, String> {
    let ttl = duration::parse(text)?;
    u32::try_from(ttl.as_secs())
        .ok()
        .filter(|seconds| ttl.subsec_nanos() == 0 && (1..=MAX_TTL_SECONDS).contains(seconds))
        .ok_or_else(|| format!("a TTL is a whole number of seconds from 1s to 365d, not {text:?}"))
}

pub fn run(connection: &Connection, mut args: Args) -> anyhow::Result<u8> {
    if let Err(message) = args.options.check_duplicate_locks() {
        return report_usage_error(&message);
    }
    args.until = args.until.filter(|until| *until != Until::Terminated);
    signals::block()?;
    block_on(async {
        let signals = Signals::new()?;
        let session = match run_until_interrupted(&signals, connection.session()).await {
            Ok(session) => session?,
            Err(interruption) => return Ok(interruption.report(None)),
        };
        if args.holder.is_none() && session.pod.is_none() {
            return report_usage_error("--holder NAME is required outside a pod of the lock's namespace");
        }
        if let Err(message) = args.options.check_scope(&session) {
            return report_usage_error(message);
        }
        let mut acquired = Acquired::default();
        let Err(error) = acquire_locks(&args, &session, &signals, &mut acquired).await else { return Ok(0) };
        let result = timeout(ROLLBACK_TIMEOUT, acquired.roll_back(&session)).await;
        if let Err(error) = result.context("the API server did not answer").flatten() {
            say(format!("the locks may still be held; end the hold with `lockstile release`: {error:#}"));
        }
        Ok(error.report(None))
    })
}

/// What this command has acquired so far, and must give up if it fails. Excludes what was held before.
#[derive(Default)]
struct Acquired {
    handle: Option<ClaimHandle>,
    markers: Vec<NestedMarker>,
    holder_sockets: Vec<String>,
}

impl Acquired {
    async fn roll_back(&mut self, session: &Session) -> anyhow::Result<()> {
        self.holder_sockets.iter().try_for_each(|name| nested_holder::stop_process(name))?;
        if let Some(handle) = &mut self.handle {
            handle.release().await?;
        }
        for marker in &self.markers {
            marker.clear(session).await?;
        }
        Ok(())
    }
}

async fn acquire_locks(
    args: &Args,
    session: &Session,
    signals: &Signals,
    acquired: &mut Acquired,
) -> Result<(), WaitError> {
    let files = [("token", &args.token_file), ("permit names", &args.permits_file)];
    let describe_error =
        |content, path: &PathBuf| format!("cannot write the {content} to {}", path.display());
    // Most errors show now, before any wait.
    for (content, path) in files {
        let Some(path) = path else { continue };
        let result = std::fs::File::options().append(true).create(true).open(path);
        result.with_context(|| describe_error(content, path))?;
    }
    let wait = Wait::new(&args.options, session, signals);
    let enclosing = enter_enclosing_holds(args, session, &wait, acquired).await?;
    let mut first_hold = enclosing.iter().find(|hold| hold.lock == args.options.locks[0]).cloned();

    let mut spec = args.options.build_spec(session, args.holder.clone(), &enclosing);
    (spec.until, spec.owner, spec.ttl_seconds) = (args.until, args.owner.clone(), args.ttl);
    spec.lease_duration_seconds = spec.pod.is_none().then_some(DEFAULT_LEASE_SECONDS);
    if !spec.locks.is_empty() {
        let desired = annotate_creator(LockClaim::repeatable(spec), session);
        first_hold = first_hold.or(acquire_claim(&desired, session, &wait, acquired).await?);
    }
    let hold = first_hold.context("no fencing token was granted")?;
    let line = format!("{}\n", hold.token);
    for ((content, path), text) in files.into_iter().zip([&line, &(hold.permit_names.join(",") + "\n")]) {
        let Some(path) = path else { continue };
        std::fs::write(path, text).with_context(|| describe_error(content, path))?;
    }
    output::print(&line).context("cannot write the token to standard output")?;
    Ok(())
}

/// Returns the hold of the first lock. A container that waited on another's claim is nested in that hold.
async fn acquire_claim(
    desired: &LockClaim,
    session: &Session,
    wait: &Wait<'_>,
    acquired: &mut Acquired,
) -> Result<Option<EnclosingHold>, WaitError> {
    loop {
        let mut handle = ClaimHandle::new(session, desired.clone());
        wait.wait_for_grant(&mut handle).await?;
        let hold =
            handle.observed().and_then(|claim| EnclosingHold::from_grant(claim, &desired.spec.locks[0]));
        let is_adopted = |claim: &&LockClaim| {
            claim.spec.until.is_none()
                && claim.annotations().contains_key(names::CONTAINER_ANNOTATION)
                && !is_acquired_here(claim, session)
        };
        let Some(claim) = handle.observed().filter(is_adopted) else {
            acquired.handle = Some(handle).filter(|handle| !handle.protocol.is_existing_hold());
            return Ok(hold);
        };
        let marker = NestedMarker::for_acquire(&claim.name_any(), None, session);
        acquired.markers.push(marker.clone());
        if wait.run_request(marker.add(session, claim)).await? {
            return Ok(hold);
        }
    }
}

async fn enter_enclosing_holds(
    args: &Args,
    session: &Session,
    wait: &Wait<'_>,
    acquired: &mut Acquired,
) -> Result<Vec<EnclosingHold>, WaitError> {
    let mut holds = wait.find_enclosing_holds(|hold| !is_repeat(args, session, hold)).await?;
    // Named holders exclude each other. A pod is one holder, however many of its processes ask.
    if let Some(holder) = &args.holder {
        let (running, new): (Vec<_>, Vec<_>) = holds
            .into_iter()
            .partition(|hold| nested_holder::is_running(&hold.get_holder_socket_name(holder)));
        let local_locks = new.iter().map(|_| LocalLock::new()).collect::<Result<Vec<_>, _>>()?;
        holds = wait.lock_locally(&new, &local_locks).await?;
        let pairs = new.iter().zip(local_locks);
        for (hold, local_lock) in pairs.filter(|(hold, _)| holds.iter().any(|valid| valid.lock == hold.lock))
        {
            let socket_name = hold.get_holder_socket_name(holder);
            nested_holder::spawn_process(&socket_name, local_lock)?;
            acquired.holder_sockets.push(socket_name);
        }
        holds.extend(running);
    }
    let mut entered = vec![];
    for hold in holds {
        // A gated pod's claim has no nodeTime, and ends only with the pod.
        if let Some(claim) = hold.pod_claim.as_ref().filter(|claim| claim.spec.node_time.is_some()) {
            let marker = NestedMarker::for_acquire(&hold.claim, args.holder.as_deref(), session);
            if claim.nested_commands().all(|(key, _)| *key != marker.key) {
                acquired.markers.push(marker.clone());
            }
            if !wait.run_request(marker.add(session, claim)).await? {
                continue;
            }
        }
        say(format!(
            "lock {} is held by the enclosing claim {}, and stays held only until that ends",
            hold.lock, hold.claim
        ));
        entered.push(hold);
    }
    Ok(entered)
}

/// Whether this command repeats the `acquire` that created the pod's hold, and so adopts its claim.
fn is_repeat(args: &Args, session: &Session, hold: &EnclosingHold) -> bool {
    let Some(claim) = hold.pod_claim.as_ref().filter(|_| args.holder.is_none()) else { return false };
    claim.name_any() == LockClaim::repeatable(args.options.build_spec(session, None, &[])).name_any()
        && ((is_acquired_here(claim, session) && !is_acquired_by_ancestor(claim))
            || (args.until.is_some() && claim.spec.until.is_some()))
}
