//! A shared key loses its data, and the backend is then unavailable for longer than the recovery period.

use std::time::Duration;

use lockstile::api::Algorithm;

use crate::judge::{Verdict, Violation};
use crate::operator::Request;
use crate::sim::{Action, Layout, Sim};
use crate::workload::{Phase, Way, Workload};

const LAYOUTS: [Layout; 2] = [Layout::TwoSites(Algorithm::Queue), Layout::TwoSites(Algorithm::SetNX)];
const HOLDING_SITE: usize = 0;
const WAITING_SITE: usize = 1;

/// Every backend request from `sites` fails.
fn run_with_outage(sim: &mut Sim, sites: &[usize], seconds: u64) -> Verdict {
    let end_time = sim.elapsed + Duration::from_secs(seconds);
    while sim.elapsed < end_time {
        let action = match sim.ready().into_iter().next() {
            Some(Action::Serve(site, key))
                if sites.contains(&site)
                    && matches!(sim.operators[site].tasks[&key].requests[0], Request::Sync(_)) =>
            {
                Action::Refuse(site, key)
            }
            action => action.unwrap_or(Action::Wait(Duration::from_millis(100))),
        };
        sim.apply(&action)?;
    }
    Ok(())
}

/// The waiting site has detected the loss, and the holding site has not restored its holder.
fn start_recovery(layout: Layout) -> Result<Sim, Violation> {
    let mut sim = Sim::new(layout, &["a"]);
    sim.add(Workload::new(Way::Label, &["a"]).at(HOLDING_SITE));
    sim.run_for(1)?;
    sim.apply(&Action::Wipe)?;
    run_with_outage(&mut sim, &[HOLDING_SITE], 6)?;
    Ok(sim)
}

/// The waiting site is the first to reach the backend after the outage.
fn assert_waiter_is_excluded(sim: &mut Sim, outage_seconds: u64) -> Verdict {
    let waiter = sim.add(Workload::new(Way::Label, &["a"]).at(WAITING_SITE));
    run_with_outage(sim, &[HOLDING_SITE, WAITING_SITE], outage_seconds)?;
    run_with_outage(sim, &[HOLDING_SITE], 10)?;
    sim.run_for(60)?;
    assert_eq!(sim.workloads[waiter].phase, Phase::Waiting);
    sim.heal_and_drain()
}

#[test]
fn an_outage_restarts_the_recovery_period() -> Verdict {
    for layout in LAYOUTS {
        let mut sim = start_recovery(layout)?;
        assert_waiter_is_excluded(&mut sim, 45)?;
    }
    Ok(())
}

#[test]
fn a_new_leader_restarts_the_recovery_period() -> Verdict {
    for layout in LAYOUTS {
        let mut sim = start_recovery(layout)?;
        // So the outage is never recorded in this site's status.
        sim.apply(&Action::Pause(WAITING_SITE))?;
        run_with_outage(&mut sim, &[HOLDING_SITE], 45)?;
        sim.apply(&Action::Crash(WAITING_SITE))?;
        assert_waiter_is_excluded(&mut sim, 0)?;
    }
    Ok(())
}

#[test]
fn a_site_that_joins_during_an_outage_waits_for_the_recovery_period() -> Verdict {
    for layout in LAYOUTS {
        let mut sim = Sim::new(layout, &["a"]);
        let holder = sim.add(Workload::new(Way::Label, &["a"]).at(HOLDING_SITE));
        // From the lock's creation, so this site never reads the key.
        run_with_outage(&mut sim, &[WAITING_SITE], 1)?;
        assert_eq!(sim.workloads[holder].phase, Phase::Working);
        sim.apply(&Action::Wipe)?;
        assert_waiter_is_excluded(&mut sim, 45)?;
    }
    Ok(())
}

#[test]
fn a_new_partition_waits_for_the_recovery_of_its_lock() -> Verdict {
    let failing_sites: [&[usize]; 2] = [&[HOLDING_SITE], &[HOLDING_SITE, WAITING_SITE]];
    for (layout, sites) in LAYOUTS.into_iter().flat_map(|layout| failing_sites.map(|sites| (layout, sites))) {
        let mut sim = Sim::new(layout, &["a"]);
        let build_workload = |site| Workload::new(Way::ByHand, &["a"]).in_partition("x").at(site);
        sim.add(build_workload(HOLDING_SITE));
        sim.run_for(1)?;
        sim.apply(&Action::Wipe)?;
        run_with_outage(&mut sim, sites, 10)?;
        let waiter = sim.add(build_workload(WAITING_SITE));
        run_with_outage(&mut sim, &[HOLDING_SITE], 10)?;
        sim.run_for(60)?;
        assert_eq!(sim.workloads[waiter].phase, Phase::Waiting);
        sim.cleanup_seconds = 250;
        sim.heal_and_drain()?;
    }
    Ok(())
}
