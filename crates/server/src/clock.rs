//! A time of day that one wrong clock cannot move.
//!
//! No read or lock depends on the time, but a leader that believed a clock far ahead would trim all history, forget
//! every request and compact data that is still young. So a node takes its own clock's word only while that is close to
//! what a majority of the voters last agreed on, counted on by the monotonic clock.

use std::time::Instant;

use dolmen_store::{Clock, SystemClock};
use parking_lot::Mutex;

/// Clocks that are this close agree. A reading is up to two seconds old when it is compared.
pub(crate) const TOLERANCE_MS: i64 = 5000;

/// The time that was last agreed on, and when that was.
pub(crate) struct AgreedClock(Mutex<(i64, Instant)>);

impl AgreedClock {
    pub fn new() -> AgreedClock {
        AgreedClock(Mutex::new((SystemClock.now_ms(), Instant::now())))
    }

    /// Takes in what the voters' own clocks say. Unless a majority agrees, nothing changes.
    pub fn adjust(&self, readings: Vec<i64>, voters: usize) {
        if let Some(agreed) = agreed(readings, voters) {
            *self.0.lock() = (agreed, Instant::now());
        }
    }
}

impl Clock for AgreedClock {
    fn now_ms(&self) -> i64 {
        let (agreed, at) = *self.0.lock();
        let (own, counted) = (SystemClock.now_ms(), agreed + at.elapsed().as_millis() as i64);
        if (own - counted).abs() <= 2 * TOLERANCE_MS { own } else { counted }
    }
}

fn agreed(mut readings: Vec<i64>, voters: usize) -> Option<i64> {
    readings.sort_unstable();
    readings.windows(voters / 2 + 1).find_map(|majority| {
        let (earliest, latest) = (*majority.first()?, *majority.last()?);
        (latest - earliest <= TOLERANCE_MS).then_some(latest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_moves_the_time() {
        const YEAR: i64 = 365 * 24 * 3_600_000;
        assert_eq!(agreed(vec![YEAR, 10, 20], 3), Some(20));
        assert_eq!(agreed(vec![10, -YEAR, 20], 3), Some(20));
        assert_eq!(agreed(vec![YEAR, 10], 3), None);
        assert_eq!(agreed(vec![10, 20], 5), None);
        assert_eq!(agreed(vec![YEAR], 1), Some(YEAR));
    }
}
