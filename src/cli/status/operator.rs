//! Notices that no operator is at work, which the status that it writes cannot show.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::sleep;

use crate::api::leader::{LEASE_NAME, RENEWAL, TERM};
use crate::cli::output::span;
use crate::client::progress::say;
use crate::cluster::{bounded, code};

const WATCH_INTERVAL: Duration = Duration::from_secs(5);

/// Says nothing to a caller who may not read the leader's Lease.
pub async fn check(client: &Client) {
    if let Ok(Some(warning)) = absence(client).await {
        say(warning);
    }
}

/// Reports each time that the operator stops or starts again.
pub async fn follow(client: &Client) -> Infallible {
    let mut was_absent = false;
    loop {
        match absence(client).await {
            Ok(warning) if warning.is_some() != was_absent => {
                was_absent = warning.is_some();
                say(warning.unwrap_or("the operator is running again".into()));
            }
            Err(error) if code(&error) == Some(403) => std::future::pending().await,
            _ => {}
        }
        sleep(WATCH_INTERVAL).await;
    }
}

async fn absence(client: &Client) -> kube::Result<Option<String>> {
    let api = Api::<Lease>::all(client.clone());
    let params = ListParams::default().fields(&format!("metadata.name={LEASE_NAME}"));
    let leases = bounded(api.list(&params)).await?.items;
    if leases.iter().any(|lease| looks_renewed(lease, Timestamp::now())) {
        return Ok(None);
    }
    // This machine's clock may be wrong, so only a Lease that stands still is proof.
    sleep(RENEWAL * 2).await;
    Ok((bounded(api.list(&params)).await?.items == leases).then(|| warning(&leases, Timestamp::now())))
}

fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

fn looks_renewed(lease: &Lease, now: Timestamp) -> bool {
    lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.is_some())
        && renewed(lease).is_some_and(|renewed| now.duration_since(renewed).unsigned_abs() < TERM)
}

fn warning(leases: &[Lease], now: Timestamp) -> String {
    let last = leases.iter().filter_map(|lease| Some((renewed(lease)?, lease.namespace()?))).max();
    let advice = last.map_or("is it installed?".into(), |(renewed, namespace)| {
        format!("it was last seen {} ago; check with: kubectl -n {namespace} get pods", span(renewed, now))
    });
    format!(
        "the operator is not running, so this status may be out of date and no lock can pass on; {advice}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lease(namespace: &str, holder: Option<&str>, renewed: &str) -> Lease {
        let spec = serde_json::json!({"holderIdentity": holder, "renewTime": format!("2027-01-01T{renewed}.000000Z")});
        serde_json::from_value(serde_json::json!({"metadata": {"namespace": namespace}, "spec": spec}))
            .unwrap()
    }

    fn noon() -> Timestamp {
        "2027-01-01T12:00:00Z".parse().unwrap()
    }

    #[test]
    fn only_a_held_lease_from_about_now_needs_no_second_look() {
        let cases =
            [(Some("a"), "11:59:58"), (None, "11:59:58"), (Some("a"), "11:59:00"), (Some("a"), "12:01:00")];
        let verdicts = cases.map(|(holder, renewed)| looks_renewed(&lease("ops", holder, renewed), noon()));
        assert_eq!(verdicts, [true, false, false, false]);
    }

    #[test]
    fn the_warning_points_to_where_the_operator_ran_last() {
        let leases = [lease("old", None, "09:00:00"), lease("ops", Some("a"), "11:57:30")];
        assert!(warning(&leases, noon()).ends_with("2m30s ago; check with: kubectl -n ops get pods"));
        assert!(warning(&[], noon()).ends_with("is it installed?"));
    }
}
