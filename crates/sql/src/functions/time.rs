//! Operators and functions of dates, timestamps and intervals.

use bigdecimal::BigDecimal;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Call, Registry, Set, done, for_each};
use crate::error::Result;
use crate::types::interval::{self, MONTH_DAYS};
use crate::types::numeric::division_by_zero;
use crate::types::time::{self, DAY, HOUR, MINUTE, SECOND, UNIX_EPOCH};
use crate::types::{Datum, Interval, Type, cast};

const STAMPS: &[&str] = &["timestamp", "timestamptz"];

/// Returns the zone by whose clocks an argument is read. A timestamp without a zone is left as it is.
fn zone_of(c: &Call<'_>, position: usize) -> TimeZone {
    if c.ty(position) == Type::TimestampTz { c.context.style.zone.clone() } else { TimeZone::UTC }
}

/// Returns what the clocks show at an argument.
fn civil(c: &Call<'_>, position: usize) -> Result<DateTime> {
    let micros = c[position].int() * if c.ty(position) == Type::Date { DAY } else { 1 };
    time::to_civil(time::to_local(micros, &zone_of(c, position))?)
}

fn days_later(date: &Datum, days: i64) -> Result<Datum> {
    done(time::checked((date.int() + days).checked_mul(DAY))? / DAY)
}

fn unknown_unit<T>(name: &str, ty: Type) -> Result<T> {
    match interval::unit(name).is_some()
        || ["julian", "timezone_hour", "timezone_minute", "dow", "doy"].contains(&name)
    {
        true => unsupported!("the unit \"{name}\" for type {ty}"),
        false => fail!(INVALID_PARAMETER_VALUE, "unit \"{name}\" not recognized for type {ty}"),
    }
}

fn truncate(c: &Call<'_>) -> Result<Datum> {
    let zone = c.get(2).map_or_else(|| Ok(zone_of(c, 1)), |name| time::zone(name.text()))?;
    let local = time::to_local(c[1].int(), &zone)?;
    let date = time::to_civil(local)?.date();
    let start = match interval::unit(c[0].text()) {
        // Within a day the offset stays, even in the hour that the clocks show twice.
        Some((_, length)) if length.micros > 0 => return done(c[1].int() - local.rem_euclid(length.micros)),
        Some(("day", _)) => date,
        Some(("week", _)) => date.tomorrow()?.nth_weekday(-1, jiff::civil::Weekday::Monday)?,
        Some(("month", _)) => date.first_of_month(),
        Some(("quarter", _)) => date.first_of_month().with().month((date.month() - 1) / 3 * 3 + 1).build()?,
        Some(("year", _)) => date.first_of_year(),
        _ => return unknown_unit(c[0].text(), c.ty(1)),
    };
    done(time::to_instant(time::from_civil(start.into()), &zone)?)
}

fn extract(c: &Call<'_>) -> Result<BigDecimal> {
    let name = c[0].text().to_ascii_lowercase();
    let name = interval::unit(&name).map_or(name.as_str(), |(usual, _)| usual);
    let decimal = |micros: i128, scale| BigDecimal::new(micros.into(), scale);
    let of_clock = |micros: i64| match name {
        _ if c.ty(1) == Type::Date => unknown_unit(name, Type::Date),
        "hour" => Ok((micros / HOUR).into()),
        "minute" => Ok((micros % HOUR / MINUTE).into()),
        "second" => Ok(decimal((micros % MINUTE).into(), 6)),
        "millisecond" => Ok(decimal((micros % MINUTE).into(), 3)),
        "microsecond" => Ok((micros % MINUTE).into()),
        _ => unknown_unit(name, c.ty(1)),
    };
    if let Datum::Interval(interval) = c[1] {
        // In seconds, a year has five and a quarter days more than its twelve months.
        let extra = i128::from(interval.months / 12) * i128::from((365 - 12 * MONTH_DAYS) * DAY + DAY / 4);
        return match name {
            "epoch" => Ok(decimal(interval.length() + extra, 6)),
            "year" => Ok((interval.months / 12).into()),
            "month" => Ok((interval.months % 12).into()),
            "day" => Ok(interval.days.into()),
            _ => of_clock(interval.micros),
        };
    }
    let civil = civil(c, 1)?;
    Ok(BigDecimal::from(match name {
        "epoch" if c.ty(1) == Type::Date => (c[1].int() * DAY - UNIX_EPOCH) / SECOND,
        "epoch" => return Ok(decimal((c[1].int() - UNIX_EPOCH).into(), 6)),
        "timezone" if c.ty(1) == Type::TimestampTz => time::offset_at(c[1].int(), &zone_of(c, 1)) / SECOND,
        "year" => civil.year().into(),
        "isoyear" => civil.iso_week_date().year().into(),
        "quarter" => ((civil.month() + 2) / 3).into(),
        "month" => civil.month().into(),
        "week" => civil.iso_week_date().week().into(),
        "day" => civil.day().into(),
        "doy" => civil.day_of_year().into(),
        "dow" => civil.weekday().to_sunday_zero_offset().into(),
        "isodow" => civil.weekday().to_monday_one_offset().into(),
        _ => return of_clock(time::from_civil(civil).rem_euclid(DAY)),
    }))
}

/// Subtracts field by field. A day that is lacking is borrowed from the earlier time's month.
fn age(later: DateTime, earlier: DateTime) -> Result<Interval> {
    if later < earlier {
        return age(earlier, later)?.negated();
    }
    let micros = later.time().duration_since(earlier.time()).as_micros() as i64;
    let days = i32::from(later.day() - earlier.day()) - i32::from(micros < 0);
    let months = 12 * i32::from(later.year() - earlier.year()) + i32::from(later.month() - earlier.month());
    let borrowed = if days < 0 { earlier.days_in_month().into() } else { 0 };
    Ok(Interval {
        months: months - i32::from(days < 0),
        days: days + borrowed,
        micros: micros.rem_euclid(DAY),
    })
}

/// The fields of `to_char`, longer ones first, each with the library's code for it.
const FIELDS: [(&str, &str); 21] = [
    ("YYYY", "%Y"),
    ("IYYY", "%G"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("DDD", "%j"),
    ("Mon", "%b"),
    ("MON", "%^b"),
    ("YY", "%y"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("Dy", "%a"),
    ("DY", "%^a"),
    ("IW", "%V"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("Q", "%q"),
];

fn to_char(c: &Call<'_>) -> Result<Datum> {
    let (civil, mut rest, mut out) = (civil(c, 0)?, c[1].text(), String::new());
    // A field that has no letters in its value may be written in lower case.
    let is_next = |rest: &str, (name, code): (&str, &str)| {
        rest.starts_with(name)
            || (!code.ends_with(['a', 'b', 'p']) && rest.starts_with(&name.to_ascii_lowercase()))
    };
    while let Some(first) = rest.chars().next() {
        let is_unknown = ["month", "ssss", "yyy-"]
            .iter()
            .any(|it| rest.get(..it.len()).is_some_and(|next| next.eq_ignore_ascii_case(it)));
        let (text, length) = match FIELDS.into_iter().find(|&field| is_next(rest, field) && !is_unknown) {
            Some((name, code)) => (civil.strftime(code).to_string(), name.len()),
            None if first == '"' => {
                let quoted = rest[1..].split('"').next().unwrap_or("");
                (quoted.into(), rest.len().min(quoted.len() + 2))
            }
            None if rest.starts_with("OF") => {
                (time::format_offset(time::offset_at(c[0].int(), &zone_of(c, 0))), 2)
            }
            None if first.is_ascii_alphabetic() && first != 'Z' => {
                unsupported!("the to_char field at \"{rest}\"")
            }
            None => (first.into(), first.len_utf8()),
        };
        out.push_str(&text);
        rest = &rest[length..];
    }
    done((!c[1].text().is_empty()).then_some(out))
}

fn series(c: &Call<'_>) -> Result<Set> {
    let (last, step, zone) = (c[1].int(), c[2].interval(), zone_of(c, 0));
    if step.length() == 0 {
        fail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    let instants = std::iter::successors(Some(c[0].int()), move |&instant| step.add_to(instant, &zone).ok());
    let inside = instants
        .take_while(move |&instant| if step.length() > 0 { instant <= last } else { instant >= last });
    Ok(Box::new(inside.map(|instant| Ok(vec![instant.into()]))))
}

pub(super) fn register(r: &mut Registry) {
    register_arithmetic(r);
    let stamps = |signatures| for_each(STAMPS, signatures);
    let all = |signatures| for_each(&["date", "timestamp", "timestamptz", "interval"], signatures);
    r.scalar("now() timestamptz; transaction_timestamp() timestamptz", |c| done(c.context.style.now)).cheap();
    r.scalar("statement_timestamp() timestamptz", |c| done(c.context.started)).cheap();
    r.scalar("clock_timestamp() timestamptz", |_| done(time::now())).volatile();
    r.scalar(&(stamps("date_trunc(text,T) T") + "; date_trunc(text,timestamptz,text) timestamptz"), truncate);
    r.scalar(&all("extract(text,T) numeric"), |c| done(extract(c)?));
    r.scalar(&all("date_part(text,T) float8"), |c| {
        cast::convert(&extract(c)?.into(), Type::Numeric, Type::Float8, &c.context.style)
    });
    r.scalar(&stamps("age(T,T) interval"), |c| done(age(civil(c, 0)?, civil(c, 1)?)?));
    r.scalar(&stamps("age(T) interval"), |c| {
        let today = time::to_civil(time::to_local(c.context.style.now, &c.context.style.zone)?)?.date();
        done(age(today.into(), civil(c, 0)?)?)
    });
    r.scalar(&stamps("to_char(T,text) text"), to_char);
    r.scalar("to_timestamp(float8) timestamptz", |c| {
        let micros = (c[0].float() + (UNIX_EPOCH / SECOND) as f64) * 1e6;
        done(time::checked(micros.is_finite().then_some(micros.round_ties_even() as i64))?)
    });
    r.scalar("timezone(text,timestamptz) timestamp", |c| {
        done(time::to_local(c[1].int(), &time::zone(c[0].text())?)?)
    });
    r.scalar("timezone(text,timestamp) timestamptz", |c| {
        done(time::to_instant(c[1].int(), &time::zone(c[0].text())?)?)
    });
    r.scalar(&stamps("date_bin(interval,T,T) T"), |c| {
        match (c[0].interval().months, i64::try_from(c[0].interval().length())) {
            (0, Ok(stride @ 1..)) => {
                done(time::checked(c[1].int().checked_sub((c[1].int() - c[2].int()).rem_euclid(stride)))?)
            }
            (0, _) => fail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero"),
            _ => unsupported!("a stride with months or years"),
        }
    });
    r.set(&stamps("generate_series(T,T,interval) T"), series);
}

fn register_arithmetic(r: &mut Registry) {
    let stamps = |signatures| for_each(STAMPS, signatures);
    r.scalar(&stamps("+(T,interval) T"), |c| done(c[1].interval().add_to(c[0].int(), &zone_of(c, 0))?));
    r.scalar(&stamps("+(interval,T) T"), |c| done(c[0].interval().add_to(c[1].int(), &zone_of(c, 1))?));
    r.scalar(&stamps("-(T,interval) T"), |c| {
        done(c[1].interval().negated()?.add_to(c[0].int(), &zone_of(c, 0))?)
    });
    r.scalar(&stamps("-(T,T) interval"), |c| done(Interval::in_days(c[0].int() - c[1].int())));
    r.scalar("+(date,interval) timestamp", |c| {
        done(c[1].interval().add_to(c[0].int() * DAY, &TimeZone::UTC)?)
    });
    r.scalar("+(interval,date) timestamp", |c| {
        done(c[0].interval().add_to(c[1].int() * DAY, &TimeZone::UTC)?)
    });
    r.scalar("-(date,interval) timestamp", |c| {
        done(c[1].interval().negated()?.add_to(c[0].int() * DAY, &TimeZone::UTC)?)
    });
    r.scalar("+(date,int4) date", |c| days_later(&c[0], c[1].int()));
    r.scalar("+(int4,date) date", |c| days_later(&c[1], c[0].int()));
    r.scalar("-(date,int4) date", |c| days_later(&c[0], -c[1].int()));
    r.scalar("-(date,date) int4", |c| done(c[0].int() - c[1].int()));
    r.scalar("+(interval,interval) interval", |c| done(c[0].interval().plus(c[1].interval())?));
    r.scalar("-(interval,interval) interval", |c| done(c[0].interval().plus(c[1].interval().negated()?)?));
    r.scalar("-(interval) interval", |c| done(c[0].interval().negated()?));
    r.scalar("*(interval,float8) interval", |c| done(c[0].interval().scaled(|part| part * c[1].float())?));
    r.scalar("*(float8,interval) interval", |c| done(c[1].interval().scaled(|part| part * c[0].float())?));
    r.scalar("/(interval,float8) interval", |c| match c[1].float() {
        0.0 => Err(division_by_zero()),
        divisor => done(c[0].interval().scaled(|part| part / divisor)?),
    });
}
