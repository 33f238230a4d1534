//! Follows objects through expired watches and outages.

use std::future::ready;

use futures::{Stream, TryStreamExt};
use kube::runtime::watcher::{self, Event};

/// A watch that has gone silent is noticed five seconds after this.
const WATCH_SECONDS: u32 = 20;

pub enum Change<K> {
    /// All that exist, in no order. What is missing has been deleted.
    Listed(Vec<K>),
    Put(K),
    Gone(K),
}

pub fn config() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

/// Gathers each list into one change.
pub fn changes<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = watcher::Result<Change<K>>> {
    let mut list = vec![];
    events.try_filter_map(move |event| {
        ready(Ok(match event {
            Event::Init => {
                list.clear();
                None
            }
            Event::InitApply(object) => {
                list.push(object);
                None
            }
            Event::InitDone => Some(Change::Listed(std::mem::take(&mut list))),
            Event::Apply(object) => Some(Change::Put(object)),
            Event::Delete(object) => Some(Change::Gone(object)),
        }))
    })
}
