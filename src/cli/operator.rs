use std::io::IsTerminal;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::connection::Connection;
use crate::api::names;
use crate::client::identity;
use crate::{operator, webhook};

/// Run the controller, in the cluster or against a kubeconfig
///
/// --namespace is the operator's own, which holds its Lease and the backends' Secrets. If $POD_IP is an IPv6 address,
/// 0.0.0.0 in --http-address and --webhook-address means [::].
#[derive(clap::Args)]
pub struct Args {
    /// Serve only these namespaces [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = names::parse_namespace)]
    watch_namespaces: Vec<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: 0.0.0.0:8080 in a pod, else a free loopback port]
    #[arg(long, value_name = "ADDRESS")]
    http_address: Option<SocketAddr>,
    /// Make every grant through the API server
    #[arg(long)]
    no_direct_grants: bool,
    /// Where to accept connections for direct grants [default: --direct-port of $POD_IP, else a free loopback port]
    #[arg(long, value_name = "ADDRESS")]
    direct_address: Option<SocketAddr>,
    /// The port of $POD_IP for direct grants
    #[arg(long, default_value = "9444", conflicts_with = "direct_address", value_name = "PORT")]
    direct_port: u16,
    /// Where clients reach --direct-address, if that is behind a proxy or is 0.0.0.0
    #[arg(long, value_name = "HOST:PORT")]
    direct_advertised_address: Option<String>,
    /// The labels of the operator's pods. Direct grants pause while these have different pod templates
    #[arg(long, value_name = "SELECTOR")]
    replica_selector: Option<String>,
    #[arg(long, env = "POD_IP", hide = true)]
    pod_ip: Option<IpAddr>,
    #[arg(long, default_value = "text", ignore_case = true, value_name = "FORMAT")]
    log_format: LogFormat,
    /// error, warn, info, debug or trace
    #[arg(long, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,
    /// Serve the pod webhook. Its Service, Secret and MutatingWebhookConfiguration all have this name
    #[arg(long, requires = "image", value_name = "NAME")]
    webhook_name: Option<String>,
    /// Where to serve the webhook
    #[arg(long, default_value = "0.0.0.0:9443", value_name = "ADDRESS")]
    webhook_address: SocketAddr,
    /// The image of the containers that the webhook injects
    #[arg(long)]
    image: Option<String>,
    /// Their imagePullPolicy
    #[arg(long, value_name = "POLICY")]
    image_pull_policy: Option<String>,
    /// Secrets, in each pod's namespace, to add to the imagePullSecrets of a pod that gets --image
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    image_pull_secrets: Vec<String>,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum LogFormat {
    Text,
    Json,
}

/// Kubelets and API servers connect to `pod_ip`, and 0.0.0.0 accepts no IPv6 connection.
fn match_address_family(address: SocketAddr, pod_ip: Option<IpAddr>) -> SocketAddr {
    match pod_ip {
        Some(IpAddr::V6(_)) if address.ip() == Ipv4Addr::UNSPECIFIED => {
            (Ipv6Addr::UNSPECIFIED, address.port()).into()
        }
        _ => address,
    }
}

pub fn run(connection: &Connection, mut args: Args) -> anyhow::Result<u8> {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match args.log_format {
        LogFormat::Text => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).boxed(),
    };
    // Libraries are left out: their errors come back to us, and their traces could hold credentials.
    tracing_subscriber::registry()
        .with(layer.with_filter(Targets::new().with_target("lockstile", args.log_level)))
        .init();
    args.watch_namespaces.sort();
    args.watch_namespaces.dedup();

    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
        let session = connection.session().await?;
        let webhook = args.webhook_name.zip(args.image).map(|(name, image)| webhook::Settings {
            name,
            namespace: session.namespace.clone(),
            image,
            image_pull_policy: args.image_pull_policy,
            image_pull_secrets: args.image_pull_secrets,
            address: match_address_family(args.webhook_address, args.pod_ip),
            watched_namespaces: args.watch_namespaces.clone(),
        });
        let default_address =
            if session.own_pod.is_some() { ([0, 0, 0, 0], 8080) } else { ([127, 0, 0, 1], 0) };
        // A restarted container has its pod's name, and so need not wait for its own Lease to expire.
        let instance = std::env::var("POD_NAME")
            .unwrap_or_else(|_| format!("{}-{}", identity::person(), std::process::id()));
        let settings = operator::Settings {
            namespace: session.namespace,
            watched_namespaces: args.watch_namespaces,
            instance,
            http_address: match_address_family(
                args.http_address.unwrap_or(default_address.into()),
                args.pod_ip,
            ),
            webhook,
            direct: (!args.no_direct_grants).then_some(operator::DirectSettings {
                address: (args.direct_address.or(args.pod_ip.map(|ip| (ip, args.direct_port).into())))
                    .unwrap_or(([127, 0, 0, 1], 0).into()),
                advertised_address: args.direct_advertised_address,
                replica_selector: args.replica_selector,
            }),
        };
        operator::run(session.client, settings).await.map(|()| 0)
    })
}
