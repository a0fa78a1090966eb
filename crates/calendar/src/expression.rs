//! Reads a cron expression as Unix cron, Spring or Quartz write it, and finds the wall-clock times that it matches.
//!
//! `croner` does the matching. What it cannot read is first written out in a form that it can.

use croner::parser::CronParser;
use jiff::ToSpan;
use jiff::civil::{self, DateTime};

/// Enough to list every second, minute, hour, day, month and weekday one by one.
const MAX_EXPRESSION_BYTES: usize = 1024;

/// `croner` marks each year of a range, which may be thousands.
const MAX_YEAR_RANGES: usize = 8;

/// Where the search for proof that an expression fires begins. `croner` gives up at its last year, and the thirty
/// years before that hold every kind of year, so starting here is both complete and short.
const PROOF_START: DateTime = civil::datetime(croner::YEAR_UPPER_LIMIT as i16 - 30, 1, 1, 0, 0, 0, 0);

const NICKNAMES: [(&str, &str); 7] = [
    ("@YEARLY", "0 0 1 1 *"),
    ("@ANNUALLY", "0 0 1 1 *"),
    ("@MONTHLY", "0 0 1 * *"),
    ("@WEEKLY", "0 0 * * SUN"),
    ("@DAILY", "0 0 * * *"),
    ("@MIDNIGHT", "0 0 * * *"),
    ("@HOURLY", "0 * * * *"),
];

/// The values of a field, which start again after the last.
struct Cycle {
    first: usize,
    length: usize,
    /// With spaces between them.
    names: &'static str,
}

const SIXTY: Cycle = Cycle { first: 0, length: 60, names: "" };
const HOURS: Cycle = Cycle { first: 0, length: 24, names: "" };
const DAYS: Cycle = Cycle { first: 1, length: 31, names: "" };
const MONTHS: Cycle = Cycle {
    first: 1,
    length: 12,
    names: "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
};
const WEEKDAYS: Cycle =
    Cycle { first: 0, length: 7, names: "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY" };

impl Cycle {
    /// The field with names of three letters, and with a list for each range that wraps around.
    fn plain(&self, field: &str) -> String {
        let (sign, field) = field.strip_prefix('+').map_or(("", field), |rest| ("+", rest));
        let spellings = self.names.split_whitespace().flat_map(|name| (4..=name.len()).rev().map(|end| &name[..end]));
        let field = spellings.fold(field.to_owned(), |field, name| field.replace(name, &name[..3]));
        let items: Vec<_> = field.split(',').map(|item| self.unwrapped(item).unwrap_or_else(|| item.into())).collect();
        format!("{sign}{}", items.join(","))
    }

    /// How far a value is from the first. Sunday is 7 as well as 0.
    fn place(&self, value: &str) -> Option<usize> {
        let numbered = || value.parse::<usize>().ok()?.checked_sub(self.first);
        let place = self.names.split_whitespace().position(|name| &name[..3] == value).or_else(numbered)?;
        (place < self.length || place == WEEKDAYS.length).then_some(place)
    }

    fn unwrapped(&self, item: &str) -> Option<String> {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (start, end) = range.split_once('-')?;
        let (start, end, step) = (self.place(start)?, self.place(end)?, step.parse().ok().filter(|step| *step > 0)?);
        let values = (start..=end + self.length).step_by(step).map(|place| self.first + place % self.length);
        (start > end).then(|| values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
    }
}

/// The fields of an expression, in capitals.
pub(crate) struct Fields {
    /// Second, minute, hour, day, month, weekday and year.
    all: [String; 7],
    /// How many of them were written.
    given: usize,
}

impl Fields {
    pub fn split(expression: &str) -> Result<Self, String> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes"));
        }
        let text = expression.trim().to_uppercase();
        let text = match NICKNAMES.iter().find(|(nickname, _)| *nickname == text) {
            Some((_, meaning)) => *meaning,
            None if text.starts_with('@') => return Err("use @hourly, @daily, @weekly, @monthly or @yearly".into()),
            None => &text,
        };
        let given = text.split_whitespace().count();
        if !(5..=7).contains(&given) {
            return Err(format!("give 5 to 7 fields ([second] minute hour day month weekday [year]), not {given}"));
        }
        let mut fields = (given == 5).then_some("0").into_iter().chain(text.split_whitespace());
        Ok(Self { all: std::array::from_fn(|_| fields.next().unwrap_or("*").into()), given })
    }

    pub fn check_years(&self) -> Result<(), String> {
        match self.all[6].split(',').filter(|item| item.parse::<u16>().is_err()).count() {
            ..=MAX_YEAR_RANGES => Ok(()),
            _ => Err(format!("it has more than {MAX_YEAR_RANGES} ranges or steps of years")),
        }
    }

    /// Refuses what would fire on other days in the scheduler that it may have been written for.
    pub fn check_unambiguous(&self) -> Result<(), String> {
        let [_, _, _, day, _, weekday, _] = &self.all;
        let is_quartz = day == "?" || self.given == 7;
        let days = || weekday.split(',').flat_map(|item| item.split(['#', '/']).next().unwrap_or(item).split('-'));
        if let Some(number) = days().find_map(|day| day.trim_matches(['+', 'L']).parse::<usize>().ok())
            && is_quartz
            && number <= WEEKDAYS.length
        {
            let name = |number| &WEEKDAYS.names.split(' ').cycle().nth(number).unwrap_or_default()[..3];
            let quartz = if number == 0 { "no day" } else { name(number - 1) };
            return Err(format!(
                "weekday {number} is {quartz} in Quartz and {} in Spring; write the name",
                name(number)
            ));
        }
        if self.given > 5 && weekday.split(',').any(|item| item.contains('/') && !item.contains('-')) {
            return Err("Spring and Quartz step through the week differently; list the days, as in MON,WED,FRI".into());
        }
        // Unix cron takes either of the two, unless one of them starts with a star. Spring always takes both.
        let needs_both_elsewhere = self.given > 5 || day.starts_with('*') || weekday.starts_with('*');
        if needs_both_elsewhere && !is_any(day) && !is_any(weekday) && !weekday.starts_with('+') {
            return Err("schedulers differ on a day together with a weekday; put + before the weekday if both must \
                        match, or make two schedules"
                .into());
        }
        Ok(())
    }

    pub fn expression(&self) -> Result<Expression, String> {
        let cycles = [SIXTY, SIXTY, HOURS, DAYS, MONTHS, WEEKDAYS];
        let mut fields: Vec<_> = cycles.iter().zip(&self.all).map(|(cycle, field)| cycle.plain(field)).collect();
        let [_, _, _, day, _, weekday, year] = &self.all;
        let mut days_before = 0;
        if day.contains("L-") {
            let offset = day.strip_prefix("L-").and_then(|days| days.parse().ok());
            days_before = offset
                .filter(|days| (0..=30).contains(days) && is_any(weekday))
                .ok_or("L-0 to L-30 must stand alone, with * or ? as the weekday")?;
            fields[3] = "L".into();
        }
        // Sloppy ranges are steps such as `0/15`, which Spring and Quartz users write.
        let parser = CronParser::builder().sloppy_ranges(true).build();
        let pattern = parser.parse(&format!("{} {year}", fields.join(" "))).map_err(|error| error.to_string())?;
        Ok(Expression { pattern, days_before })
    }

    /// Whether some year has such a date, whatever years are named.
    pub fn has_a_date(mut self) -> bool {
        self.all[6] = "*".into();
        self.expression().is_ok_and(|expression| expression.next_after(PROOF_START).is_some())
    }
}

fn is_any(field: &str) -> bool {
    matches!(field, "*" | "?")
}

/// A set of wall-clock times.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pattern: croner::Cron,
    /// The 2 of `L-2`, for which `pattern` has `L`.
    days_before: i8,
}

impl Expression {
    pub fn next_after(&self, time: DateTime) -> Option<DateTime> {
        let mut matched = time.checked_add(self.days_before.days()).ok()?;
        loop {
            matched = self.pattern.find_next_occurrence(&matched, false).ok()?;
            if matched.day() > self.days_before {
                return matched.checked_sub(self.days_before.days()).ok();
            }
            // This month is too short.
            matched = matched.date().at(23, 59, 59, 0);
        }
    }

    pub fn has_every_hour(&self) -> bool {
        (0..24).all(|hour| self.pattern.pattern.hour_match(hour).unwrap_or(false))
    }
}
