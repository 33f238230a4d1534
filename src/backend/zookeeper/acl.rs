//! ZooKeeper's nodes inherit nothing, so new ones get a copy of the ACL above them. That keeps a shared key
//! usable by outside clients, and lets an administrator add an identity with `setAcl -R`.

use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Error, Permission};

use crate::backend::queue::Site;

/// What a new node under a site's key inherits from.
pub struct NearestAncestor<'a> {
    /// The nearest node that exists.
    pub path: &'a str,
    /// The nodes below it that do not exist, deepest first.
    missing: Vec<&'a str>,
    inherited: Vec<Acl>,
    /// For the site's new nodes.
    pub acl: Vec<Acl>,
}

pub async fn find_nearest_ancestor<'a>(
    client: &Client,
    site: &'a Site,
    logged_in: bool,
) -> Result<NearestAncestor<'a>, Error> {
    let is_private = logged_in && !site.shared;
    let mut path = if site.is_fair() { &site.key } else { parent(&site.key) };
    let mut missing = Vec::new();
    let inherited = loop {
        match client.get_acl(path).await {
            Err(Error::NoNode) if path != "/" => missing.push(path),
            found => break found?.0,
        }
        path = parent(path);
    };
    // To a client without the admin permission, the server shows "x" in place of each password's hash.
    if inherited.iter().any(|acl| acl.scheme() == "digest" && acl.id().ends_with(":x")) {
        return Err(Error::NoAuth);
    }
    let acl = if is_private { closed(&inherited) } else { inherited.clone() };
    Ok(NearestAncestor { path, missing, inherited, acl })
}

/// Returns the ACL for the site's new nodes. Creates the key's ancestors if they are missing.
pub async fn prepare(client: &Client, site: &Site, logged_in: bool) -> Result<Vec<Acl>, Error> {
    let NearestAncestor { missing, inherited, acl, .. } =
        find_nearest_ancestor(client, site, logged_in).await?;
    for path in missing.into_iter().rev().filter(|path| *path != site.key) {
        // Clusters that log in as different users share the top level.
        let acl = if parent(path) == "/" { &inherited } else { &acl };
        match client.create(path, &[], &CreateMode::Container.with_acls(Acls::new(acl))).await {
            Ok(_) | Err(Error::NodeExists) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(acl)
}

/// Puts the creator in the place of everyone.
fn closed(acls: &[Acl]) -> Vec<Acl> {
    let creator = Acl::new(Permission::ALL, AuthId::authed());
    acls.iter().map(|acl| if acl.scheme() == "world" { &creator } else { acl }).cloned().collect()
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty()).unwrap_or("/")
}
