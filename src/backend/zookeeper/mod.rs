//! `Sequential` and `Ephemeral`. A call reads the key, plans one transaction, commits it and reads again.

mod acl;
mod name;
mod plan;
mod settings;
mod tree;
mod view;
mod watches;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::future::OptionFuture;
use tokio::time::Instant;
use zookeeper_client::{self as zk, Client, SessionState};

use self::plan::{Op, Owner};
use self::settings::Settings;
use self::view::View;
use self::watches::Watches;
use super::credentials::Credentials;
use super::error::Error;
use super::interface::{Backend, Wake};
use super::link::Link;
use super::timeout::{CALL_TIMEOUT, bounded};
use crate::api::ZooKeeperSpec;
use crate::backend::queue::{BackendQueue, Request, Site};

const MOST_ATTEMPTS: u32 = 100;

pub struct ZooKeeper {
    settings: Settings,
    wake: Wake,
    session: Link<Session>,
    had_session: Arc<AtomicBool>,
}

struct Session {
    client: Client,
    watches: Watches,
}

impl ZooKeeper {
    pub fn new(spec: &ZooKeeperSpec, credentials: &Credentials, wake: Wake) -> Result<Self, Error> {
        let settings = Settings::new(spec, credentials)?;
        Ok(Self { settings, wake, session: Link::default(), had_session: Arc::default() })
    }

    async fn session(&self) -> Result<Arc<Session>, Error> {
        if let Some(ended) = self.session.current().filter(|session| session.client.state().is_terminated()) {
            self.session.discard(&ended);
        }
        let connect = || {
            let (settings, wake, had) = (self.settings.clone(), self.wake.clone(), self.had_session.clone());
            async move {
                let client = settings.connect().await?;
                if had.swap(true, Ordering::SeqCst) {
                    wake(None);
                }
                Ok(Session { client, watches: Watches::default() })
            }
        };
        self.session.get(connect).await
    }

    /// A session that cannot reconnect within a call is given up: the client's pauses between attempts
    /// grow long, and servers that were wiped never take it back. The next session takes over its nodes.
    async fn call<T, F>(&self, call: impl FnOnce(Arc<Session>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (deadline, before) = (Instant::now() + CALL_TIMEOUT, self.session.current());
        let outcome = bounded(&self.settings.name, async { call(self.session().await?).await }).await;
        let stuck = |session: &Arc<Session>| session.client.state() == SessionState::Disconnected;
        if let Some(session) = before.filter(|session| Instant::now() >= deadline && stuck(session)) {
            self.session.discard(&session);
        }
        outcome
    }

    async fn sync_line(
        &self,
        session: Arc<Session>,
        site: &Site,
        request: &Request,
    ) -> Result<BackendQueue, Error> {
        let client = &session.client;
        let failed = |error| self.describe(&site.key, error);
        let view = |snapshot: Result<tree::Snapshot, _>| {
            let (record, key, children) = snapshot.map_err(failed)?;
            View::new(site, record, key, children)
        };
        let prepare = || acl::prepare(client, site, self.settings.logs_in());
        let owner = Owner { session: client.session_id().0, timeout: client.session_timeout() };
        if site.shared {
            session.watches.ensure(client, site, &self.wake).await.map_err(failed)?;
        }

        // A grant is sure to write, so it asks for the ACL in the same round trip.
        let early_acl = OptionFuture::from(request.wants.iter().any(|want| want.granting).then(prepare));
        let (snapshot, mut acl) = tokio::join!(tree::read(client, site), early_acl);
        let mut current = view(snapshot)?;
        let mut must_reach_leader = request.confirm && site.shared;
        let mut added = Vec::new();
        let mut attempts = 0..MOST_ATTEMPTS;
        let plan = loop {
            if attempts.next().is_none() {
                let Site { key, .. } = site;
                return Err(Error::unavailable(format!("every write to the znode {key:?} met a conflict")));
            }
            let plan = plan::plan(&current, site, request, owner);
            if plan.ops.is_empty() {
                if !std::mem::take(&mut must_reach_leader) {
                    break plan;
                }
                let (synced, snapshot) = tokio::join!(client.sync("/"), tree::read(client, site));
                current = view(synced.and(snapshot))?;
                continue;
            }
            let acl = match acl.take() {
                Some(acl) => acl,
                None => prepare().await,
            };
            let commit = tree::commit(client, &plan.ops, &acl.map_err(failed)?);
            let (committed, snapshot) = tokio::join!(commit, tree::read(client, site));
            let committed = committed.map_err(failed)?;
            current = view(snapshot)?;
            if committed {
                added.extend(plan.added.iter().cloned());
                // If another site has issued a token since, ours may be below one of its holders'.
                let latest = current.record.as_ref().map(|(record, _)| record.token);
                if plan.tokens.last().is_none_or(|(_, token)| latest == Some(*token)) {
                    break plan;
                }
            }
        };
        if let Some(refusal) = plan.refusal.or(current.foreign.take()) {
            return Err(refusal);
        }

        let mut line = BackendQueue { added, tokens: plan.tokens, ..current.line() };
        let stamped = |id: &str| {
            line.entries.iter().any(|entry| plan::is(entry, site, id) && entry.stamp == request.stamp)
        };
        line.tokens.retain(|(id, _)| stamped(id));
        tree::add_labels(client, site, &current, &mut line).await.map_err(failed)?;
        Ok(line)
    }

    async fn purge_record(&self, session: Arc<Session>, site: &Site, max_token: i64) -> Result<(), Error> {
        let (client, describe) = (&session.client, |error| self.describe(&site.key, error));
        let (record, key, children) = tree::read(client, site).await.map_err(describe)?;
        let ops = plan::plan_purge(&View::new(site, record, key, children)?, site, max_token);
        if !ops.is_empty() {
            // The only node that it creates is deleted in the same transaction.
            tree::commit(client, &ops, &zk::Acls::anyone_all()).await.map_err(describe)?;
        }
        Ok(())
    }

    async fn check_root(&self, session: Arc<Session>) -> Result<(), Error> {
        let checked = match self.settings.chroot.is_empty() {
            true => session.client.sync("/").await,
            false => session.client.get_acl("/").await.map(drop),
        };
        checked.map_err(|error| self.describe("", error))
    }

    /// Creates, updates and deletes a node in one transaction, so no client ever sees it. Its parent is the key's
    /// nearest existing ancestor, whose ACL a grant would copy.
    async fn check_permissions(&self, session: Arc<Session>, site: &Site) -> Result<(), Error> {
        let client = &session.client;
        let name = site.key.rsplit('/').next().unwrap_or_default();
        let try_commit = async || {
            let ancestor = acl::find_nearest_ancestor(client, site, self.settings.logs_in()).await?;
            // A multi-read needs ZooKeeper 3.6. Of a missing node, it needs no permission.
            tree::read(client, site).await?;
            client.get_data(ancestor.path).await?;
            let path = format!("{}/{name}", ancestor.path.trim_end_matches('/'));
            let ops = [
                Op::Create { path: path.clone(), data: vec![], mode: zk::CreateMode::Ephemeral },
                Op::Set { path: path.clone(), data: vec![], version: 0 },
                Op::Delete { path },
            ];
            tree::commit(client, &ops, &ancestor.acl).await
        };
        // The server may delete the ancestor at any time if it is an empty container.
        let result = match try_commit().await {
            Ok(false) | Err(zk::Error::NoNode) => try_commit().await,
            result => result,
        };
        let is_committed = result.map_err(|error| self.describe(&site.key, error))?;
        is_committed.then_some(()).ok_or_else(|| {
            Error::unavailable(format!("a write to the znode {:?} conflicted twice", site.key))
        })
    }

    fn describe(&self, key: &str, error: zk::Error) -> Error {
        let Settings { name, chroot, .. } = &self.settings;
        let path = format!("{chroot}{key}");
        let cause = match error {
            zk::Error::NoChildrenForEphemerals => {
                return Error::ForeignKey(format!(
                    "the znode {path:?} is under an ephemeral node; use another key"
                ));
            }
            zk::Error::NoNode if !chroot.is_empty() => {
                format!("the chroot {chroot:?} does not exist; create it")
            }
            zk::Error::NoAuth => format!(
                "not allowed to use {path:?}; check the username and password in the Secret, and that the \
                 ACL gives them cdrwa"
            ),
            zk::Error::BadArguments(reason) => format!("cannot use {path:?}: {reason}"),
            zk::Error::Unimplemented => "it must be version 3.6 or later".into(),
            error => error.to_string(),
        };
        Error::unavailable(format!("{name}: {cause}"))
    }
}

#[async_trait]
impl Backend for ZooKeeper {
    async fn sync(&self, site: &Site, request: &Request) -> Result<BackendQueue, Error> {
        self.call(|session| self.sync_line(session, site, request)).await
    }

    async fn check(&self) -> Result<(), Error> {
        self.call(|session| self.check_root(session)).await
    }

    async fn check_grant(&self, site: &Site) -> Result<(), Error> {
        let site = &Site { key: format!("/{}", site.key.trim_start_matches('/')), ..site.clone() };
        self.call(|session| self.check_permissions(session, site)).await
    }

    async fn purge(&self, site: &Site, max_token: i64) -> Result<(), Error> {
        self.call(|session| self.purge_record(session, site, max_token)).await
    }

    fn forget(&self, site: &Site) {
        if let Some(session) = self.session.current() {
            session.watches.remove(site);
        }
    }
}
