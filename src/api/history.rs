//! A finished hold, as one short line of `status.history`. Every commit carries these, so they are small.

use jiff::Timestamp;

use super::Holder;

pub const LENGTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turn {
    pub asked: Timestamp,
    pub granted: Timestamp,
    pub ended: Timestamp,
    pub who: String,
}

impl Turn {
    pub fn of(holder: &Holder, ended: Timestamp) -> Self {
        Self { asked: holder.asked.0, granted: holder.since.0, ended, who: holder.claimant.who().into() }
    }

    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(4, ' ');
        let mut time = || Timestamp::from_millisecond(fields.next()?.parse().ok()?).ok();
        Some(Self { asked: time()?, granted: time()?, ended: time()?, who: fields.next()?.into() })
    }
}

impl std::fmt::Display for Turn {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [asked, granted, ended] = [self.asked, self.granted, self.ended].map(Timestamp::as_millisecond);
        write!(f, "{asked} {granted} {ended} {}", self.who)
    }
}
