//! An operator whose API requests take about as long as the interval between a client's heartbeats.

use std::time::Duration;

use lockstile::api::Reason;

use crate::judge::Verdict;
use crate::operator::Request;
use crate::sim::{Action, Layout, Sim};
use crate::workload::{LEASE_SECONDS, Phase, Way, Workload};

const HEARTBEAT_INTERVAL_MILLISECONDS: u64 = LEASE_SECONDS as u64 * 1000 / 5;
const TICK: Duration = Duration::from_millis(50);

fn is_api_request(sim: &Sim, action: &Action) -> bool {
    let Action::Serve(operator, key) = action else { return false };
    matches!(sim.operators[*operator].tasks[key].requests[0], Request::Api(_))
}

/// Each API request of the operator is served after `latency`, in percent of the heartbeat interval.
fn run_with_latency(sim: &mut Sim, latency_percent: u64, lease_count: u32) -> Verdict {
    let latency = Duration::from_millis(HEARTBEAT_INTERVAL_MILLISECONDS * latency_percent / 100);
    let end_time = sim.elapsed + Duration::from_secs((LEASE_SECONDS * lease_count).into());
    let mut in_flight: Vec<(Action, Duration)> = vec![];
    while sim.elapsed < end_time {
        let (requests, other_actions): (Vec<_>, Vec<_>) =
            sim.ready().into_iter().partition(|action| is_api_request(sim, action));
        for request in requests {
            if in_flight.iter().all(|(other, _)| *other != request) {
                in_flight.push((request, sim.elapsed + latency));
            }
        }
        let due_request = in_flight.iter().position(|(_, arrival_time)| *arrival_time <= sim.elapsed);
        let action = other_actions.into_iter().next().or_else(|| Some(in_flight.remove(due_request?).0));
        sim.apply(&action.unwrap_or(Action::Wait(TICK)))?;
    }
    Ok(())
}

#[test]
fn a_holder_keeps_its_lease_when_latency_exceeds_the_heartbeat_interval() -> Verdict {
    let mut sim = Sim::new(Layout::Embedded, &["a"]);
    let holder = sim.add(Workload::new(Way::Run, &["a"]));
    sim.run_for(1)?;
    run_with_latency(&mut sim, 120, 5)?;
    assert_eq!(sim.workloads[holder].phase, Phase::Working);
    sim.heal_and_drain()
}

#[test]
fn a_grant_that_keeps_conflicting_is_reported_and_delays_no_other_holder() -> Verdict {
    let mut sim = Sim::new(Layout::Embedded, &["a"]);
    sim.edit_lock("a", |spec| spec.permits = Some(2));
    sim.run_for(1)?;
    let leased = sim.add(Workload::new(Way::Run, &["a"]));
    run_with_latency(&mut sim, 120, 3)?;
    let unleased = sim.add(Workload::new(Way::ByHand, &["a"]));
    run_with_latency(&mut sim, 120, 8)?;

    assert_ne!(sim.workloads[leased].phase, Phase::Working);
    assert_eq!(sim.workloads[unleased].phase, Phase::Working);
    let blocked = sim.apis[0].lock("a").unwrap().state().blockage().unwrap();
    assert_eq!((&*blocked.status, Reason::of(blocked)), ("True", Some(Reason::GrantPending)));
    assert!(blocked.message.contains("longer lease"), "{}", blocked.message);

    sim.run_for(3)?;
    assert_eq!(sim.workloads[leased].phase, Phase::Working);
    sim.heal_and_drain()
}
