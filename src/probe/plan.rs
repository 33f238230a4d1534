//! What stands in for one of the kubelet's probes, and what it should do next. No I/O.

use std::str::FromStr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Probe;
use serde::{Deserialize, Serialize};

/// Starting a process in a container is slow on a busy node. The handlers' own timeouts are kept by
/// `lockstile probe`, so the kubelet's can be generous, and must be: a late answer counts as a failure.
const EXEC_ALLOWANCE_SECONDS: i32 = 10;
/// For a container that had no probe in this role.
const ADDED_PERIOD_SECONDS: i32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Liveness,
    Readiness,
    /// Readiness that passes while the container waits.
    Standby,
    /// A hook, which must not run in a container that never got the lock.
    PreStop,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub role: Role,
    /// The container's own probe in this role.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original: Option<Probe>,
    /// Its startup probe. The kubelet cannot begin one late, so the other two carry it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup: Option<Probe>,
}

/// The container holds the lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hold {
    /// How long the command has run.
    pub age: Duration,
    /// Its startup probe has passed.
    pub started: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step<'a> {
    Pass,
    Fail(&'static str),
    /// If it passes, ask again.
    TryStartup {
        probe: &'a Probe,
        may_fail: bool,
    },
    Perform(&'a Probe),
}

impl Plan {
    pub fn next_step(&self, hold: Option<Hold>) -> Step<'_> {
        let Some(hold) = hold else {
            return if self.role == Role::Readiness {
                Step::Fail("waiting for the lock")
            } else {
                Step::Pass
            };
        };
        let too_early = match self.role {
            Role::Liveness | Role::PreStop => Step::Pass,
            Role::Readiness | Role::Standby => Step::Fail("within initialDelaySeconds of getting the lock"),
        };
        match (self.startup.as_ref().filter(|_| !hold.started), &self.original) {
            (Some(probe), _) | (None, Some(probe)) if hold.age < initial_delay(probe) => too_early,
            (Some(probe), _) => {
                let may_fail = self.role == Role::Liveness && hold.age < self.patience(probe);
                Step::TryStartup { probe, may_fail }
            }
            (None, Some(probe)) => Step::Perform(probe),
            (None, None) => Step::Pass,
        }
    }

    /// How long liveness hides a failing startup probe, so that the last of the failures which the kubelet
    /// then counts comes as the startup probe's budget runs out.
    fn patience(&self, startup: &Probe) -> Duration {
        let budget = initial_delay(startup) + period(startup) * failure_threshold(startup);
        let schedule = self.schedule();
        budget.saturating_sub(period(&schedule) * (failure_threshold(&schedule) - 1))
    }

    /// When the kubelet should ask, and how it should count the answers. It has no handler.
    pub fn schedule(&self) -> Probe {
        let added = Probe {
            period_seconds: Some(ADDED_PERIOD_SECONDS),
            failure_threshold: Some(1),
            success_threshold: Some(1),
            termination_grace_period_seconds: (self.startup.as_ref())
                .filter(|_| self.role == Role::Liveness)
                .and_then(|startup| startup.termination_grace_period_seconds),
            ..Default::default()
        };
        let model = self.original.as_ref().unwrap_or(&added);
        let timeouts = self.probes().map(|probe| probe.timeout_seconds.unwrap_or(1));
        Probe {
            timeout_seconds: Some(timeouts.fold(EXEC_ALLOWANCE_SECONDS, i32::saturating_add)),
            period_seconds: model.period_seconds,
            failure_threshold: model.failure_threshold,
            success_threshold: model.success_threshold,
            termination_grace_period_seconds: model.termination_grace_period_seconds,
            ..Default::default()
        }
    }

    /// The plan as one argument, which the kubelet's expansion of `$(VAR)` and `$$` leaves alone.
    pub fn to_argument(&self) -> String {
        serde_json::json!(self).to_string().replace('$', r"\u0024")
    }

    /// The words of the exec handlers. They are passed as arguments too, for the kubelet to expand.
    pub fn exec_words(&self) -> impl Iterator<Item = &String> {
        self.probes().filter_map(|probe| probe.exec.as_ref()?.command.as_ref()).flatten()
    }

    /// Takes back `exec_words` as the kubelet expanded them.
    pub fn with_exec_words(mut self, expanded: Vec<String>) -> Self {
        let probes = self.startup.iter_mut().chain(&mut self.original);
        let words = probes.filter_map(|probe| probe.exec.as_mut()?.command.as_mut()).flatten();
        words.zip(expanded).for_each(|(word, expanded)| *word = expanded);
        self
    }

    fn probes(&self) -> impl Iterator<Item = &Probe> {
        self.startup.iter().chain(&self.original)
    }
}

impl FromStr for Plan {
    type Err = serde_json::Error;

    fn from_str(argument: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(argument)
    }
}

pub(super) fn timeout(probe: &Probe) -> Duration {
    Duration::from_secs(positive_or(probe.timeout_seconds, 1).into())
}

fn initial_delay(probe: &Probe) -> Duration {
    Duration::from_secs(positive_or(probe.initial_delay_seconds, 0).into())
}

fn period(probe: &Probe) -> Duration {
    Duration::from_secs(positive_or(probe.period_seconds, 10).into())
}

fn failure_threshold(probe: &Probe) -> u32 {
    positive_or(probe.failure_threshold, 3)
}

fn positive_or(value: Option<i32>, default: u32) -> u32 {
    value.filter(|value| *value > 0).map_or(default, i32::unsigned_abs)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// The startup probe's budget is 5 + 10 * 6 = 65 s.
    fn plan(role: Role) -> Plan {
        let original = json!({"initialDelaySeconds": 30, "periodSeconds": 4, "failureThreshold": 3});
        let startup = json!({"initialDelaySeconds": 5, "periodSeconds": 10, "failureThreshold": 6});
        Plan { role, original: from_value(original).unwrap(), startup: from_value(startup).unwrap() }
    }

    fn hold(seconds: u64, started: bool) -> Option<Hold> {
        Some(Hold { age: Duration::from_secs(seconds), started })
    }

    #[test]
    fn only_plain_readiness_fails_while_waiting() {
        assert_eq!(plan(Role::Readiness).next_step(None), Step::Fail("waiting for the lock"));
        for role in [Role::Liveness, Role::Standby, Role::PreStop] {
            assert_eq!(plan(role).next_step(None), Step::Pass);
        }
    }

    #[test]
    fn liveness_fails_for_the_last_time_as_the_startup_budget_ends() {
        let mut plan = plan(Role::Liveness);
        let probe = &plan.startup.clone().unwrap();
        assert_eq!(plan.next_step(hold(4, false)), Step::Pass);
        assert_eq!(plan.next_step(hold(56, false)), Step::TryStartup { probe, may_fail: true });
        // The kubelet counts three failures, at 57, 61 and 65 s.
        assert_eq!(plan.next_step(hold(57, false)), Step::TryStartup { probe, may_fail: false });
        plan.original = None;
        assert_eq!(plan.next_step(hold(64, false)), Step::TryStartup { probe, may_fail: true });
        assert_eq!(plan.next_step(hold(65, false)), Step::TryStartup { probe, may_fail: false });
        assert_eq!(plan.next_step(hold(66, true)), Step::Pass);
    }

    #[test]
    fn a_holder_is_not_ready_until_it_has_started_and_its_delay_is_over() {
        for plan in [plan(Role::Readiness), plan(Role::Standby)] {
            assert!(matches!(plan.next_step(hold(4, false)), Step::Fail(_)));
            assert!(matches!(plan.next_step(hold(5, false)), Step::TryStartup { may_fail: false, .. }));
            assert!(matches!(plan.next_step(hold(29, true)), Step::Fail(_)));
            assert_eq!(plan.next_step(hold(30, true)), Step::Perform(plan.original.as_ref().unwrap()));
        }
    }

    #[test]
    fn the_delay_of_liveness_counts_from_the_hold() {
        let plan = Plan { startup: None, ..plan(Role::Liveness) };
        assert_eq!(plan.schedule().initial_delay_seconds, None);
        assert_eq!(plan.next_step(hold(29, false)), Step::Pass);
        assert_eq!(plan.next_step(hold(30, false)), Step::Perform(plan.original.as_ref().unwrap()));
    }

    #[test]
    fn only_exec_words_are_open_to_expansion() {
        let exec = |words: &[&str]| from_value(json!({"exec": {"command": words}})).unwrap();
        let plan = Plan { role: Role::Liveness, original: exec(&["b", "$(B)"]), startup: exec(&["$$"]) };
        assert!(!plan.to_argument().contains('$'));
        assert_eq!(plan.to_argument().parse::<Plan>().unwrap(), plan);
        assert_eq!(plan.exec_words().collect::<Vec<_>>(), ["$$", "b", "$(B)"]);
        let expanded = plan.with_exec_words(["$", "b", "2"].map(String::from).into());
        assert_eq!((expanded.startup, expanded.original), (exec(&["$"]), exec(&["b", "2"])));
    }
}
