//! A client that replaces its credential before it expires, and when the API server refuses it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::Client;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::timeout;
use tower::{BoxError, service_fn};

/// A renewal this recent also answers the requests that waited for it.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// Shorter than a request's own timeout, whose error would not name the plugin.
const RENEWAL_WAIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A client with one credential. A certificate is bound to its connections, so each has its own pool.
#[derive(Clone)]
pub struct AuthenticatedClient {
    client: Client,
    renewal_time: Timestamp,
    expiry_time: Timestamp,
}

impl AuthenticatedClient {
    /// Renewal starts at half of the remaining lifetime, so that a slow or failing plugin delays no heartbeat.
    pub fn new(client: Client, expiry_time: Option<Timestamp>) -> Self {
        let expiry_time = expiry_time.unwrap_or(Timestamp::MAX);
        let renewal_time = expiry_time - expiry_time.duration_since(Timestamp::now()) / 2;
        Self { client, renewal_time, expiry_time }
    }
}

type Authenticate = Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<AuthenticatedClient>> + Send + Sync>;
/// Its output is when it ended, and whether it replaced the client.
type Renewal = Shared<BoxFuture<'static, (Instant, Result<(), String>)>>;

struct Renewer {
    authenticate: Authenticate,
    current: Mutex<AuthenticatedClient>,
    last_renewal: Mutex<Option<Renewal>>,
}

pub fn build_renewing_client(first: AuthenticatedClient, authenticate: Authenticate) -> Client {
    let namespace = first.client.default_namespace().to_owned();
    let renewer = Arc::new(Renewer { authenticate, current: first.into(), last_renewal: None.into() });
    Client::new(service_fn(move |request| renewer.clone().send_request(request)), namespace)
}

impl Renewer {
    async fn send_request(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (mut current, now) = (self.current.lock().clone(), Timestamp::now());
        if now >= current.renewal_time {
            let renewal = self.start_renewal();
            if now >= current.expiry_time {
                current = self.wait_for_renewal(renewal).await?;
            }
        }
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let build_request = || Request::from_parts(head.clone(), body.clone().into());
        let response = current.client.send(build_request()).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // An unauthenticated request had no effect, so even a write can be repeated.
        Ok(self.wait_for_renewal(self.start_renewal()).await?.client.send(build_request()).await?)
    }

    /// Returns the last renewal instead, if that is running or has just ended.
    fn start_renewal(self: &Arc<Self>) -> Renewal {
        let mut last_renewal = self.last_renewal.lock();
        if let Some(renewal) = &*last_renewal
            && renewal.peek().is_none_or(|(end_time, _)| end_time.elapsed() < MIN_RENEWAL_INTERVAL)
        {
            return renewal.clone();
        }
        let renewal = self.clone().renew_client().boxed().shared();
        // A task of its own, so that it survives the timeout of the request that started it.
        tokio::spawn(renewal.clone());
        last_renewal.insert(renewal).clone()
    }

    async fn renew_client(self: Arc<Self>) -> (Instant, Result<(), String>) {
        let result = (self.authenticate)().await.map(|renewed| *self.current.lock() = renewed);
        (Instant::now(), result.map_err(|error| error.to_string()))
    }

    async fn wait_for_renewal(&self, renewal: Renewal) -> Result<AuthenticatedClient, BoxError> {
        let result = timeout(RENEWAL_WAIT_TIMEOUT, renewal).await;
        result.map_err(|_| "the credential has expired, and the credential plugin is still running")?.1?;
        Ok(self.current.lock().clone())
    }
}
