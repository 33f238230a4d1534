//! Drives the real `lock` core through a simulated cluster, and judges it by what simulated workloads do.
//!
//! `LOCKSTILE_MODEL_SEEDS=FROM..TO` chooses the random runs, `LOCKSTILE_MODEL_DEPTH=N` allows the exhaustive
//! search N more departures, and `LOCKSTILE_MODEL_TRACE=1` prints every step.

#![allow(clippy::unwrap_used)]

mod api;
mod backend;
mod judge;
mod network;
mod node;
mod operator;
mod requests;
mod search;
mod sim;
mod workload;

mod chaos;
mod cost;
mod data_loss;
mod direct;
mod exhaustive;
mod latency;
mod order;
mod pipelines;
mod proof_of_stop;
mod sabotage;
mod scenarios;
mod succession;

use std::ops::Range;
use std::sync::LazyLock;

static IS_TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("LOCKSTILE_MODEL_TRACE").is_some());

fn seeds(count: u64) -> Range<u64> {
    let Ok(range) = std::env::var("LOCKSTILE_MODEL_SEEDS") else { return 0..count };
    let (from, to) = range.split_once("..").expect("LOCKSTILE_MODEL_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}
