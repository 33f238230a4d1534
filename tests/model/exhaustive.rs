//! Two workloads contend for one lock, under every fault at every step.

use lockstile::api::Algorithm::{Queue, SetNX};

use crate::search::Departure::{self, *};
use crate::search::Search;
use crate::sim::{Layout, Sim};
use crate::workload::{Way, Workload};

pub const ALL: [Departure; 9] =
    [OutOfTurn, LostReply, LateRequest, Crash, SecondLeader, SilentWatch, Stall, ForceDelete, DeleteClaim];

/// With two sites, there is one workload at each. The first works for `seconds`.
pub fn contest(layout: Layout, [first, second]: [Way; 2], seconds: u64) -> Sim {
    let mut sim = Sim::new(layout, &["a"]);
    sim.run_for(2).unwrap();
    sim.add(Workload::new(first, &["a"]).lasting(seconds));
    sim.add(Workload::new(second, &["a"]).at(layout.sites() - 1).lasting(1));
    sim
}

fn check(layout: Layout, ways: [Way; 2], departures: &[Departure], budget: u32) {
    let budget = budget + std::env::var("LOCKSTILE_MODEL_DEPTH").map_or(0, |depth| depth.parse().unwrap());
    let mut search = Search::new(departures);
    let verdict = search.explore(contest(layout, ways, 1), budget);
    println!(
        "{layout:?} {ways:?}, {budget} of {departures:?}: {} states, {} endings",
        search.states(),
        search.endings
    );
    assert_eq!(verdict, Ok(()), "after {:?}", search.path);
}

#[test]
fn embedded_with_pods() {
    check(Layout::Embedded, [Way::Label, Way::InitContainer], &ALL, 1);
}

#[test]
fn a_private_line_of_one() {
    check(Layout::Private(SetNX), [Way::ByHand, Way::Run], &ALL, 1);
}

#[test]
fn two_sites_in_a_fair_line() {
    check(Layout::TwoSites(Queue), [Way::Acquire, Way::ByHand], &ALL, 1);
}

#[test]
fn two_sites_in_a_line_of_one() {
    check(Layout::TwoSites(SetNX), [Way::ByHand, Way::Run], &ALL, 1);
}

#[test]
fn two_faults_in_one_run() {
    check(Layout::Embedded, [Way::ByHand; 2], &[LostReply, Crash], 2);
}

#[test]
fn two_sites_and_four_steps_out_of_turn() {
    check(Layout::TwoSites(Queue), [Way::ByHand; 2], &[OutOfTurn], 4);
}
