//! A backend is only a *line* of entries under a key, with one idempotent call: make this site's entries
//! these, and return the whole line. Who may hold is decided from the result, never by the backend.

use std::time::Duration;

use crate::api::{Algorithm, Interop, Mode};

/// What every private key starts with. No shared key may start with it.
pub const PRIVATE_PREFIX: &str = "lockstile/";

/// What a key's record is called: the key with this after it. No lock may have such a key.
pub const RECORD_SUFFIX: &str = ":lockstile";

/// The part of a Redis key that chooses its Cluster slot, if not all of it.
pub fn hash_tag(key: &str) -> Option<&str> {
    let (tag, _) = key.split_once('{')?.1.split_once('}')?;
    Some(tag).filter(|tag| !tag.is_empty())
}

/// One DistributedLock object's view of a key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// Sixteen hexadecimal digits, the same for a re-created lock.
    pub id: String,
    /// The Redis key, or the znode path with its leading slash.
    pub key: String,
    /// None for the embedded backend.
    pub algorithm: Option<Algorithm>,
    pub interop: Interop,
    /// Other sites and outside clients may use the key too.
    pub shared: bool,
}

impl Site {
    pub fn owns(&self, entry: &Entry) -> bool {
        entry.site.as_ref() == Some(&self.id)
    }

    pub fn is_fair(&self) -> bool {
        self.algorithm.is_none_or(Algorithm::is_fair)
    }
}

/// Orders one site's calls. An entry keeps the stamp of the call that last wrote it, and a call with an
/// earlier stamp leaves that entry alone, so a late call or a former leader cannot undo a hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryVersion {
    pub epoch: i64,
    pub call: u64,
}

/// An entry that the site wants in the line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DesiredEntry {
    /// At most 40 hexadecimal digits and dots. An ID's mode never changes.
    pub id: String,
    pub mode: Mode,
    /// A holder's, or about to be. A line of one ignores every other want.
    pub held: bool,
    /// The least time for which the entry must outlive a silent operator. None pins it.
    pub ttl: Option<Duration>,
    /// Users' text: who it stands for.
    pub label: String,
    /// About to be committed: the entry is stamped even if nothing else changed, and gets a token.
    pub granting: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    pub stamp: EntryVersion,
    /// Entries already in the line keep their place, and the rest join its end in this order. The site's
    /// other entries are removed.
    pub wants: Vec<DesiredEntry>,
    /// The least token to issue.
    pub min_token: i64,
    /// The highest token that this site has committed for this key, or 0. On a shared key, a stored token
    /// below it proves data loss: `data_id` changes for every site, and the stored token is raised to it.
    pub last_token: i64,
    /// A grant, heartbeat or recovery period rests on this call. On a shared key it returns only once replicas have
    /// it, the session is known to be alive, and the backend has accepted a write.
    pub confirm: bool,
    /// Replaces the text stored beside the key.
    pub terms: Option<ConfigSwap>,
    /// Removes every entry of this other site, whatever its stamp.
    pub evict: Option<String>,
}

/// Takes effect only if the stored text is `old`; otherwise the rest of the call still does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConfigSwap {
    pub old: Option<String>,
    pub new: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// None for an outside client.
    pub site: Option<String>,
    pub id: String,
    pub mode: Mode,
    /// For an outside client: true in a line of one, and false where only its place can tell.
    pub held: bool,
    pub pinned: bool,
    /// Needed for held entries of other sites only. Never an outside client's value, which is its secret.
    pub label: String,
    pub stamp: EntryVersion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackendQueue {
    /// Everyone, in order.
    pub entries: Vec<Entry>,
    /// The IDs that this call had to add.
    pub added: Vec<String>,
    /// A rising token for each `granting` want that now has this call's stamp. Each is at least
    /// `min_token`, and above every token issued for the key before `entries` was read.
    pub tokens: Vec<(String, i64)>,
    /// The text stored beside the key, after any swap.
    pub terms: Option<String>,
    /// Changes whenever the backend may have lost an acknowledged write under this key.
    pub data_id: String,
}

impl BackendQueue {
    /// The rule that every backend keeps, applied to a line in memory.
    pub fn apply(&mut self, site: &Site, request: &Request, last_token: &mut i64) {
        let ours = |entry: &Entry| site.owns(entry);
        self.entries.retain(|entry| match ours(entry) {
            true => {
                entry.stamp > request.stamp
                    || request.wants.iter().any(|want| want.id == entry.id && (want.held || site.is_fair()))
            }
            false => entry.site.is_none() || entry.site != request.evict,
        });
        (self.added, self.tokens) = Default::default();
        if site.shared {
            *last_token = request.last_token.max(*last_token);
        }
        for want in &request.wants {
            let entry = Entry {
                site: Some(site.id.clone()),
                id: want.id.clone(),
                mode: want.mode,
                held: want.held,
                pinned: want.ttl.is_none(),
                label: want.label.clone(),
                stamp: request.stamp,
            };
            match self.entries.iter().position(|entry| ours(entry) && entry.id == want.id) {
                Some(place) if self.entries[place].stamp > request.stamp => continue,
                Some(place) => self.entries[place] = entry,
                None if !site.is_fair() && (!want.held || !self.entries.is_empty()) => continue,
                None => {
                    self.added.push(want.id.clone());
                    self.entries.push(entry);
                }
            }
            if want.granting {
                *last_token = request.min_token.max(*last_token + 1);
                self.tokens.push((want.id.clone(), *last_token));
            }
        }
        if let Some(swap) = request.terms.as_ref().filter(|swap| swap.old == self.terms) {
            self.terms = Some(swap.new.clone());
        }
    }
}

/// Whether the record of an empty queue may be deleted: `terms` list no site, and a new record's tokens, which start
/// above `max_token`, would exceed `token`.
pub(super) fn is_purgeable(terms: Option<&str>, token: i64, max_token: i64) -> bool {
    let lists_no_site = |text| {
        serde_json::from_str::<serde_json::Value>(text)
            .is_ok_and(|config| config["sites"].as_object().is_some_and(|sites| sites.is_empty()))
    };
    token <= max_token && terms.is_none_or(lists_no_site)
}

/// Names one life of a key's record.
pub(super) fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// An outside client that holds a line of one.
pub(super) fn outside_holder() -> Entry {
    Entry {
        site: None,
        id: "outside".into(),
        mode: Mode::Exclusive,
        held: true,
        pinned: false,
        label: String::new(),
        stamp: EntryVersion::default(),
    }
}
