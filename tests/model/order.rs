//! With nothing slow or lost, exactly those run whom a plain queue would let in, across restarts and edits.

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;
use lockstile::api::{IfBusy, Mode};

use crate::judge::Verdict;
use crate::sim::{Action, LAYOUTS, Layout, Sim};
use crate::workload::{Phase, WAYS, Way, Workload};

#[derive(Default)]
struct PlainQueue {
    inside: Vec<usize>,
    waiting: Vec<usize>,
}

impl PlainQueue {
    fn admit(&mut self, workloads: &[Workload], permits: usize) {
        let mode = |index: &usize| workloads[*index].locks[0].mode;
        self.waiting.sort_by_key(|index| (Reverse(workloads[*index].priority.unwrap_or(0)), *index));
        while let Some(next) = self.waiting.first()
            && self.inside.iter().all(|other| mode(other) == mode(next))
            && (mode(next) == Mode::Shared || self.inside.len() < permits)
        {
            self.inside.push(self.waiting.remove(0));
        }
        self.waiting.retain(|index| workloads[*index].if_busy.is_none());
        self.inside.sort_unstable();
    }
}

fn newcomer(rng: &mut Rng, layout: Layout) -> Workload {
    let mut workload = Workload::new(rng.choice(WAYS).unwrap(), &["a"]).at(rng.usize(..layout.sites()));
    if layout.is_fair() && rng.bool() {
        workload = workload.in_mode(Mode::Shared);
    }
    // Between sites, the order is that of arrival.
    workload.priority = (layout.is_fair() && layout.sites() == 1 && rng.u8(..3) == 0).then(|| rng.i32(-1..3));
    workload.if_busy = (workload.way != Way::Label && rng.u8(..6) == 0).then_some(IfBusy::Skip);
    workload
}

fn run(seed: u64) -> Verdict {
    let layouts: Vec<Layout> =
        LAYOUTS.into_iter().filter(|layout| layout.is_fair() || layout.sites() == 1).collect();
    let (mut rng, layout) = (Rng::with_seed(seed), layouts[seed as usize % layouts.len()]);
    let (mut sim, mut queue, mut permits) = (Sim::new(layout, &["a"]), PlainQueue::default(), 1);
    for step in 0..40 {
        let leaver = match rng.u8(..10) {
            0..5 => {
                queue.waiting.push(sim.add(newcomer(&mut rng, layout)));
                None
            }
            5..7 => rng.choice(queue.inside.clone()),
            7 => rng.choice(queue.waiting.clone()),
            // Sites give up their places while they disagree on permits.
            8 if layout.is_fair() && layout.sites() == 1 => {
                permits = rng.usize(1..=3);
                sim.edit_lock("a", |spec| spec.permits = Some(permits as u32));
                None
            }
            _ => sim.apply(&Action::Crash(rng.usize(..layout.sites()))).map(|()| None)?,
        };
        if let Some(leaver) = leaver {
            sim.apply(&Action::Finish(leaver))?;
            queue.inside.retain(|index| *index != leaver);
            queue.waiting.retain(|index| *index != leaver);
        }
        // The clock stands still, so no grant can be owed to polling.
        sim.settle()?;
        queue.admit(&sim.workloads, permits);
        let in_phase = |phase| {
            (0..sim.workloads.len()).filter(|index| sim.workloads[*index].phase == phase).collect::<Vec<_>>()
        };
        assert_eq!(in_phase(Phase::Working), queue.inside, "seed {seed}, {layout:?}, step {step}");
        assert_eq!(
            in_phase(Phase::Waiting).len(),
            queue.waiting.len(),
            "seed {seed}, {layout:?}, step {step}"
        );
        sim.apply(&Action::Wait(Duration::from_millis(rng.u64(1..700))))?;
        sim.settle()?;
    }
    sim.heal_and_drain()
}

#[test]
fn grants_follow_priority_then_arrival_and_no_permit_idles() {
    for seed in crate::seeds(32) {
        assert_eq!(run(seed), Ok(()), "seed {seed}");
    }
}
