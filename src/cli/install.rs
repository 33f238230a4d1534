//! `lockstile install`: copies this binary to where a wrapped container can run it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Where to put the file `lockstile`
    directory: PathBuf,
}

pub async fn run(Args { directory }: Args) -> anyhow::Result<u8> {
    // Init containers can run again, and a file that is being executed cannot be overwritten.
    let draft = directory.join("lockstile.new");
    std::env::current_exe()
        .and_then(|binary| fs::copy(binary, &draft))
        .and_then(|_| fs::set_permissions(&draft, Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&draft, directory.join("lockstile")))
        .with_context(|| format!("cannot copy lockstile into {}", directory.display()))?;
    Ok(0)
}
