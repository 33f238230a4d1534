//! `lockstile probe`: what the kubelet runs in place of a wrapped container's probes.

use std::path::PathBuf;

use crate::probe::{self, POD_IP_ENV, Plan};

#[derive(clap::Args)]
pub struct Args {
    /// The file that `run --state-file` writes
    state_file: PathBuf,
    /// The container's own probes, as the webhook encoded them
    plan: Plan,
    /// The address to probe
    #[arg(long, env = POD_IP_ENV)]
    pod_ip: String,
    /// The commands of the exec handlers, after the kubelet has expanded them
    #[arg(last = true)]
    exec_words: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    let plan = args.plan.with_exec_words(args.exec_words);
    let outcome = probe::check(&plan, &args.state_file, &args.pod_ip).await;
    Ok(outcome.inspect_err(|error| eprintln!("{error:#}")).is_err().into())
}
