//! Filtering, sorting and paging, on light rows, so that views are built only for what is shown.

use std::cmp::Ordering;

use duemq_core::Pattern;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{Error, Result};

const USUAL_PAGE_SIZE: i64 = 100;
const LARGEST_PAGE_SIZE: i64 = 500;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
pub struct ListQuery {
    /// From 1. Without it, the answer is the whole list.
    pub page: Option<i64>,
    /// 100 unless given, and 500 at most.
    pub page_size: Option<i64>,
    /// A part of the name, in any case. It applies only together with `page`.
    pub name: Option<String>,
    /// Whether `name` is a regular expression.
    #[param(required = false)]
    #[serde(deserialize_with = "is_true")]
    pub use_regex: bool,
    /// A field, with dots for one inside another: `message_stats.publish_details.rate`.
    pub sort: Option<String>,
    #[param(required = false)]
    #[serde(deserialize_with = "is_true")]
    pub sort_reverse: bool,
    /// The fields that are wanted, with commas between them. One that is dear to find is there only if it is named.
    #[param(ignore)]
    pub columns: Option<String>,
    /// Whether a page past the end gives the last one, and no error.
    #[param(ignore)]
    #[serde(skip)]
    pub stops_at_last_page: bool,
    /// Whether `name`, unless it is a regular expression, may also be a part of one of a row's labels.
    #[param(ignore)]
    #[serde(skip)]
    pub searches_labels: bool,
}

/// As in RabbitMQ, any other text is false.
fn is_true<'de, D: Deserializer<'de>>(reader: D) -> std::result::Result<bool, D::Error> {
    Ok(String::deserialize(reader)?.eq_ignore_ascii_case("true"))
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Page<T> {
    pub filtered_count: usize,
    pub item_count: usize,
    pub items: Vec<T>,
    pub page: usize,
    pub page_count: usize,
    pub page_size: usize,
    pub total_count: usize,
}

impl<T> Page<T> {
    pub fn whole(items: Vec<T>) -> Self {
        let all = items.len();
        Self { filtered_count: all, item_count: all, items, page: 1, page_count: 1, page_size: all, total_count: all }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        let Self { filtered_count, item_count, items, page, page_count, page_size, total_count } = self;
        let items = items.into_iter().map(change).collect();
        Page { filtered_count, item_count, items, page, page_count, page_size, total_count }
    }
}

pub trait Row {
    /// The vhost and the name, which are the usual order.
    fn names(&self) -> (&str, &str);

    /// What else a person knows it by, such as its user.
    fn labels(&self) -> Vec<&str> {
        Vec::new()
    }

    /// A quick way to a field that lists are often sorted by.
    fn number(&self, _field: &str) -> Option<u64> {
        None
    }
}

/// What is missing comes first, then numbers, then everything else as text.
#[derive(PartialEq, PartialOrd)]
enum SortKey {
    Missing,
    Number(f64),
    Text(String),
}

impl SortKey {
    fn of(view: &impl Serialize, field: &str) -> Self {
        let view = serde_json::to_value(view).unwrap_or_default();
        match field.split('.').try_fold(&view, |value, name| value.get(name)) {
            None | Some(Value::Null) => Self::Missing,
            Some(Value::String(text)) => Self::Text(text.clone()),
            Some(other) => other.as_f64().map_or_else(|| Self::Text(other.to_string()), Self::Number),
        }
    }
}

impl ListQuery {
    pub(crate) fn names_column(&self, name: &str) -> bool {
        self.columns.iter().flat_map(|all| all.split(',')).any(|column| column.trim() == name)
    }

    pub fn select<R: Row, V: Serialize>(&self, rows: &[R], view: impl Fn(&R) -> V) -> Result<Page<V>> {
        let paging = self.paging()?;
        let mut chosen = self.filter(rows)?;
        self.order(&mut chosen, &view);
        let (page, page_size) = paging.unwrap_or((1, chosen.len().max(1)));
        let (filtered_count, page_count) = (chosen.len(), chosen.len().div_ceil(page_size));
        let page = if self.stops_at_last_page { page.min(page_count.max(1)) } else { page };
        if page > page_count.max(1) {
            return Err(Error::PageOutOfRange(format!(
                "Page out of range, page: {page} page size: {page_size}, len: {filtered_count}"
            )));
        }
        let items: Vec<_> = chosen.into_iter().skip((page - 1) * page_size).take(page_size).map(view).collect();
        let (item_count, total_count) = (items.len(), rows.len());
        Ok(Page { filtered_count, item_count, items, page, page_count, page_size, total_count })
    }

    fn paging(&self) -> Result<Option<(usize, usize)>> {
        match (self.page, self.page_size.unwrap_or(USUAL_PAGE_SIZE)) {
            (None, _) => Ok(None),
            (Some(page @ 1..), size @ 1..=LARGEST_PAGE_SIZE) => Ok(Some((page as usize, size as usize))),
            (Some(page), size) => Err(Error::InvalidPaging(format!(
                "Invalid pagination parameters: page number {page}, page size {size}"
            ))),
        }
    }

    fn filter<'r, R: Row>(&self, rows: &'r [R]) -> Result<Vec<&'r R>> {
        let Some(name) = self.name.as_deref().filter(|name| !name.is_empty() && self.page.is_some()) else {
            return Ok(rows.iter().collect());
        };
        if !self.use_regex {
            let part = name.to_lowercase();
            let has_it = |text: &str| text.to_lowercase().contains(&part);
            let is_wanted =
                |row: &&R| has_it(row.names().1) || (self.searches_labels && row.labels().into_iter().any(has_it));
            return Ok(rows.iter().filter(is_wanted).collect());
        }
        let pattern = Pattern::try_from(format!("(?i){name}"))?;
        // A pattern can be slow, and this thread's other tasks must not wait for it.
        Ok(tokio::task::block_in_place(|| rows.iter().filter(|row| pattern.matches(row.names().1)).collect()))
    }

    fn order<R: Row, V: Serialize>(&self, rows: &mut Vec<&R>, view: &impl Fn(&R) -> V) {
        rows.sort_by_cached_key(|row| R::names(*row));
        match self.sort.as_deref() {
            None | Some("" | "vhost") => {}
            Some("name") => rows.sort_by_key(|row| R::names(*row).1),
            Some(field) => {
                let key = |row: &R| match row.number(field) {
                    Some(number) => SortKey::Number(number as f64),
                    None => SortKey::of(&view(row), field),
                };
                let mut keyed: Vec<_> = rows.iter().map(|row| (key(row), *row)).collect();
                keyed.sort_by(|(a, _), (b, _)| a.partial_cmp(b).unwrap_or(Ordering::Equal));
                *rows = keyed.into_iter().map(|(_, row)| row).collect();
            }
        }
        if self.sort_reverse {
            rows.reverse();
        }
    }
}

/// For short lists, whose views are their own rows.
impl Row for Value {
    fn names(&self) -> (&str, &str) {
        let text = |field| self.get(field).and_then(Value::as_str).unwrap_or_default();
        (text("vhost"), text("name"))
    }
}
