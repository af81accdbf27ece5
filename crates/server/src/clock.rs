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

pub(crate) struct AgreedClock(Mutex<Anchor>);

/// A time of day, and when it was that time.
#[derive(Clone, Copy)]
struct Anchor {
    time_ms: i64,
    at: Instant,
    is_agreed: bool,
}

impl Anchor {
    fn new(time_ms: i64, is_agreed: bool) -> Anchor {
        Anchor { time_ms, at: Instant::now(), is_agreed }
    }
}

impl AgreedClock {
    pub fn new() -> AgreedClock {
        AgreedClock(Mutex::new(Anchor::new(SystemClock.now_ms(), false)))
    }

    /// Takes in what the voters' own clocks say. Until a majority has once agreed, the earliest counts, since being
    /// behind destroys nothing.
    pub fn adjust(&self, readings: &[i64], voters: usize) {
        let mut anchor = self.0.lock();
        if let Some(agreed) = agreed(readings.into(), voters) {
            *anchor = Anchor::new(agreed, true);
        } else if let Some(&earliest) = readings.iter().min().filter(|_| !anchor.is_agreed) {
            *anchor = Anchor::new(earliest, false);
        }
    }
}

impl Clock for AgreedClock {
    fn now_ms(&self) -> i64 {
        let Anchor { time_ms, at, .. } = *self.0.lock();
        let (own, counted) = (SystemClock.now_ms(), time_ms + at.elapsed().as_millis() as i64);
        if (own - counted).abs() <= 2 * TOLERANCE_MS { own } else { counted }
    }

    fn is_confirmed(&self) -> bool {
        self.0.lock().is_agreed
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

    #[test]
    fn a_dispute_is_settled_by_the_last_agreement_or_else_by_the_earliest_clock() {
        let (clock, own) = (AgreedClock::new(), SystemClock.now_ms());
        clock.adjust(&[own, 0], 3);
        assert!(clock.now_ms() < own / 2 && !clock.is_confirmed());
        clock.adjust(&[own, own], 3);
        clock.adjust(&[own, 0], 3);
        assert!(clock.now_ms() >= own && clock.is_confirmed());
    }
}
