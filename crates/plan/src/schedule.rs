//! Cron schedules. Time zones are the system's, or else the built-in ones, and are read again as the system updates them.

use std::str::FromStr;

use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schedule {
    pub cron: Cron,
    pub input: Value,
    pub overlap: Overlap,
    pub missed: Missed,
}

/// What a slot does while the run of an earlier one is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Overlap {
    #[default]
    Skip,
    Wait,
    Allow,
}

/// Which of the slots that passed while no gateway was running are made up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Missed {
    Skip,
    #[default]
    Latest,
    All,
}

/// A cron line with an optional time zone after it, such as `0 9 * * MON-FRI Europe/Berlin`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Cron {
    source: String,
    pattern: Box<croner::Cron>,
    zone: String,
}

/// Some systems leave out old names such as `US/Pacific`, which a stored plan may have.
fn zone_named(name: &str) -> Option<TimeZone> {
    TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name)).ok()
}

impl Cron {
    pub fn parse(source: &str) -> Result<Self, String> {
        let mut words: Vec<&str> = source.split_whitespace().collect();
        let named = words.first().and_then(|first| first.strip_prefix("CRON_TZ=").or(first.strip_prefix("TZ=")));
        let is_zone = |word: &str| {
            let is_written_like_one = word.len() > 7 && word.contains('/');
            word.starts_with(char::is_alphabetic) && (is_written_like_one || zone_named(word).is_some())
        };
        let zone = match (named, words.last().copied()) {
            (Some(zone), _) => {
                words.remove(0);
                zone
            }
            (None, Some(zone)) if is_zone(zone) => {
                words.pop();
                zone
            }
            _ => "UTC",
        };
        zone_named(zone).ok_or_else(|| format!("`{zone}` is not an IANA time zone"))?;
        let pattern = croner::Cron::from_str(&words.join(" ")).map_err(|error| error.to_string())?;
        let cron = Self { source: source.to_owned(), pattern: Box::new(pattern), zone: zone.to_owned() };
        cron.slot_after(0).ok_or("no date ever matches it")?;
        Ok(cron)
    }

    /// The first slot later than the given time. Times are milliseconds since 1970.
    pub fn slot_after(&self, time_ms: u64) -> Option<u64> {
        let slot = self.pattern.find_next_occurrence(&self.second_of(time_ms)?, false).ok()?;
        slot.timestamp().as_millisecond().try_into().ok()
    }

    /// The last slot at or before the given time.
    pub fn slot_up_to(&self, time_ms: u64) -> Option<u64> {
        let slot = self.pattern.find_previous_occurrence(&self.second_of(time_ms)?, true).ok()?;
        slot.timestamp().as_millisecond().try_into().ok()
    }

    fn second_of(&self, time_ms: u64) -> Option<ZonedDateTime> {
        let second = Timestamp::from_second((time_ms / 1000).try_into().ok()?).ok()?;
        Some(second.to_zoned_datetime(zone_named(&self.zone)?))
    }
}

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Self::parse(&source)
    }
}

impl From<Cron> for String {
    fn from(cron: Cron) -> String {
        cron.source
    }
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;

    use super::*;

    fn slots(line: &str, from: &str, count: usize) -> Vec<String> {
        let cron = Cron::parse(line).unwrap();
        let start = DateTime::parse_from_rfc3339(from).unwrap().timestamp_millis() as u64;
        std::iter::successors(cron.slot_after(start), |slot| cron.slot_after(*slot))
            .take(count)
            .map(|slot| DateTime::from_timestamp_millis(slot as i64).unwrap().format("%d %H:%M").to_string())
            .collect()
    }

    #[test]
    fn a_daily_slot_follows_the_zone_and_comes_once_when_the_clocks_change() {
        let line = "30 2 * * * Europe/Berlin";
        assert_eq!(slots(line, "2026-03-28T00:00:00Z", 3), ["28 01:30", "29 01:00", "30 00:30"]);
        assert_eq!(slots(line, "2026-10-24T00:00:00Z", 3), ["24 00:30", "25 00:30", "26 01:30"]);
        assert_eq!(slots("CRON_TZ=asia/tokyo 0 9 * * *", "2026-01-01T01:00:00Z", 1), ["02 00:00"]);
    }

    #[test]
    fn faults_are_named() {
        assert!(Cron::parse("0 9 * * * Europe/Berlinn").unwrap_err().contains("time zone"));
        assert!(Cron::parse("0 0 30 2 *").is_err());
    }
}
