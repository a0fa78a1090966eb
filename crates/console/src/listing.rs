//! Long lists: a filter, sorting and pages, all kept in the address.

use duemq_management::{ListQuery, Page};

use crate::failure::Result;
use crate::view::{Card, Column, Empty, Inline, Search, Table, format};
use crate::visit::Visit;

pub const PAGE_SIZE: usize = 50;

impl Visit {
    pub fn list_query(&self) -> Result<ListQuery> {
        Ok(ListQuery {
            page: Some(self.query.number::<u32>("page")?.unwrap_or(1).max(1).into()),
            page_size: Some(PAGE_SIZE as i64),
            name: self.query.given("filter").map(|filter| filter.trim().to_owned()),
            sort: self.query.given("sort").map(String::from),
            sort_reverse: self.query.is_set("reverse"),
            use_regex: false,
            columns: None,
            stops_at_last_page: true,
            searches_labels: true,
        })
    }

    /// Filters and pages what an operation gave whole. The filter looks at `text`.
    pub fn page_of<T>(&self, mut all: Vec<T>, text: impl Fn(&T) -> String) -> Result<Page<T>> {
        let (query, total_count) = (self.list_query()?, all.len());
        if let Some(filter) = query.name.map(|filter| filter.to_lowercase()) {
            all.retain(|item| text(item).to_lowercase().contains(&filter));
        }
        let (filtered_count, page_count) = (all.len(), all.len().div_ceil(PAGE_SIZE));
        let page = (query.page.unwrap_or(1) as usize).min(page_count).max(1);
        let items: Vec<_> = all.into_iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE).collect();
        Ok(Page { filtered_count, item_count: items.len(), items, page, page_count, page_size: PAGE_SIZE, total_count })
    }

    /// A column that sorts by this field of the API: names from A first, and figures from the largest.
    pub fn sorting(&self, column: Column, field: &str) -> Column {
        let descending = (self.query.given("sort").unwrap_or("name") == field).then(|| self.query.is_set("reverse"));
        let reverse = descending.map_or(!matches!(field, "name" | "user"), |descending| !descending);
        column
            .sorts(self.here(&[("sort", field), ("reverse", if reverse { "1" } else { "" }), ("page", "")]), descending)
    }

    /// A card that is titled with the number of these things.
    pub fn list<T>(
        &self,
        noun: &str,
        page: &Page<T>,
        columns: impl Into<Vec<Column>>,
        row: impl Fn(&T) -> Vec<Inline>,
        empty: Empty,
    ) -> Card {
        let no_match = || Empty::new("Nothing matches", "The filter looks for a part of a name, in any case.");
        let empty = if page.total_count == 0 {
            empty
        } else {
            no_match().action("Clear the filter", self.here(&[("filter", "")]))
        };
        let mut table = Table::new(columns, page.items.iter().map(row), empty);
        let turn = |number: usize| self.here(&[("page", &number.to_string())]);
        table.position = format!("Page {} of {}", page.page, format::count(page.page_count as u64));
        table.previous = (page.page > 1).then(|| ("Previous", turn(page.page - 1)));
        table.next = (page.page < page.page_count).then(|| turn(page.page + 1));
        let all = format::counted(page.total_count as u64, noun);
        let is_filtered = page.filtered_count < page.total_count;
        let card = Card::new(
            if is_filtered { format!("{} of {all}", format::count(page.filtered_count as u64)) } else { all },
            table,
        );
        if page.total_count == 0 {
            return card;
        }
        let (kept, value) = (self.kept(&["name", "sort", "reverse"]), self.query.get("filter").to_owned());
        let is_of_clients = matches!(noun, "connection" | "channel" | "consumer");
        let label = if is_of_clients { "Name, user, vhost" } else { "Filter by name" };
        card.tool(Search { path: self.path, kept, name: "filter", value, label, submit: "Filter" })
    }

    /// The links of a list that is walked with a cursor.
    pub fn turn_pages(&self, table: &mut Table, next: Option<&str>) {
        table.previous = self.query.is_set("cursor").then(|| ("First page", self.here(&[("cursor", "")])));
        table.next = next.map(|cursor| self.here(&[("cursor", cursor)]));
    }
}
