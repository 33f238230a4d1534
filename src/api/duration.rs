//! Durations as people type them in flags and annotations.

use std::time::Duration;

pub const LEASE_SECONDS: std::ops::RangeInclusive<u32> = 2..=86_400;

/// Reads `15`, `0.5`, `15s` or `1h 30m`. A bare number is seconds, as in flock(1).
pub fn parse(text: &str) -> Result<Duration, String> {
    let clean = text.trim().to_lowercase();
    match clean.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => humantime::parse_duration(&clean).map_err(|error| error.to_string()),
    }
    .map_err(|error| format!("{text:?} is not a duration such as 15, 15s or 2m: {error}"))
}

/// Reads a lease, in seconds.
pub fn parse_lease(text: &str) -> Result<u32, String> {
    let lease = parse(text)?;
    u32::try_from(lease.as_secs())
        .ok()
        .filter(|seconds| lease.subsec_nanos() == 0 && LEASE_SECONDS.contains(seconds))
        .ok_or_else(|| format!("a lease is a whole number of seconds from 2s to 24h, not {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_fifteen_seconds_agree() {
        for text in ["15", "15s", " 15S\n", "15 sec", "15000ms", "15.0"] {
            assert_eq!(parse_lease(text), Ok(15), "{text}");
        }
    }

    #[test]
    fn nonsense_and_extremes_are_refused() {
        for text in ["", "soon", "-1", "nan", "inf", "1", "2.5", "25h"] {
            assert!(parse_lease(text).is_err(), "{text}");
        }
    }
}
