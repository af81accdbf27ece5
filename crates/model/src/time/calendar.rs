//! The Gregorian calendar, extended without limit in both directions and with a year zero.

pub(super) const SECOND: i64 = 1000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;
pub(super) const WEEK: i64 = 7 * DAY;
/// The average length of a month.
pub(super) const MONTH_MEAN: i64 = DAYS_PER_ERA * DAY / (400 * 12);

/// The calendar repeats every 400 years, which is called an era.
const DAYS_PER_ERA: i64 = 146_097;
/// Days from 0000-03-01 to 1970-01-01. Counting years from March puts the leap day last.
const DAYS_TO_EPOCH: i64 = 719_468;

/// A day of the calendar. Months and days count from 1.
#[derive(Clone, Copy)]
pub(super) struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Date {
    /// Returns the date that lies `days` after 1970-01-01.
    pub fn from_days(days: i64) -> Date {
        let era = (days + DAYS_TO_EPOCH).div_euclid(DAYS_PER_ERA);
        let day_of_era = (days + DAYS_TO_EPOCH).rem_euclid(DAYS_PER_ERA);
        let leap_days = day_of_era / 1460 - day_of_era / 36_524 + day_of_era / 146_096;
        let year_of_era = (day_of_era - leap_days) / 365;
        let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        // From March, month lengths repeat every five months, or 153 days.
        let months_from_march = (5 * day_of_year + 2) / 153;
        let month = (months_from_march + 2) % 12 + 1;
        Date {
            year: era * 400 + year_of_era + i64::from(month <= 2),
            month,
            day: day_of_year - (153 * months_from_march + 2) / 5 + 1,
        }
    }

    /// Returns the days from 1970-01-01 to this date.
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let year_of_era = year.rem_euclid(400);
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        let day_of_era = 365 * year_of_era + year_of_era / 4 - year_of_era / 100 + day_of_year;
        year.div_euclid(400) * DAYS_PER_ERA + day_of_era - DAYS_TO_EPOCH
    }

    /// Returns the length of this date's month in days.
    pub fn month_length(self) -> i64 {
        match self.month {
            2 if self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0) => 29,
            2 => 28,
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        }
    }
}

/// Adds months to a wall-clock time. A day that the new month lacks becomes its last day.
pub(super) fn add_months(millis: i64, months: i64) -> i64 {
    let date = Date::from_days(millis.div_euclid(DAY));
    let total = date.year * 12 + (date.month - 1) + months;
    let mut moved = Date { year: total.div_euclid(12), month: total.rem_euclid(12) + 1, day: date.day };
    moved.day = moved.day.min(moved.month_length());
    moved.days().saturating_mul(DAY).saturating_add(millis.rem_euclid(DAY))
}
