//! Schedules to and from JSON Lines, a batch at a time. The broker reads and writes the lines.

use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;

use super::schedules::{Holder, RouteCheck};
use super::{Session, open, save};
use crate::Exit;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_LINES: u64 = 10_000;
const MOST_LINE_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ScheduleLineCommand {
    /// Write the messages that an exchange holds as JSON Lines
    ExportSchedules(Transfer),
    /// Schedule the messages in a file of JSON Lines at an exchange
    ImportSchedules {
        #[command(flatten)]
        transfer: Transfer,
        /// Pass over the lines before this one
        #[arg(long = "from-line", value_name = "NUMBER", default_value_t = 1)]
        from_line: u64,
        #[command(flatten)]
        route: RouteCheck,
    },
}

#[derive(clap::Args)]
pub struct Transfer {
    #[command(flatten)]
    holder: Holder,
    /// `-` stands for standard input or output
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl ScheduleLineCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (verb, count) = match self {
            Self::ExportSchedules(Transfer { holder, file }) if file == *"-" => {
                return export(session, &holder, &file).map(drop);
            }
            Self::ExportSchedules(Transfer { holder, file }) => ("Exported", export(session, &holder, &file)?),
            Self::ImportSchedules { transfer, from_line, route } => {
                ("Imported", import(session, &transfer, from_line, route.mandatory)?)
            }
        };
        Ok(session.output.result(format!("{verb} {count} schedules"), json!({"result": "ok", "schedules": count}))?)
    }
}

fn export(session: &Session, holder: &Holder, file: &Path) -> anyhow::Result<u64> {
    save(&session.output, file, |out| {
        let (mut cursor, mut count) = (None::<String>, 0);
        loop {
            let request = session.client.get(&["schedule-lines", session.vhost(), holder.name()]);
            let page = request.query("cursor", cursor).answer()?.successful()?;
            out.write_all(&page.body)?;
            count += page.body.iter().filter(|byte| **byte == b'\n').count() as u64;
            let Some(next) = page.headers.get("x-next-cursor") else { return Ok(count) };
            cursor = Some(next.to_str()?.into());
        }
    })
}

/// Appends a line, and says whether there was one.
fn read_line(input: &mut dyn BufRead, number: u64, batch: &mut Vec<u8>) -> anyhow::Result<bool> {
    match input.take(MOST_LINE_BYTES).read_until(b'\n', batch)? as u64 {
        MOST_LINE_BYTES => Err(Exit::BadData.because(format!("line {number} is longer than {MOST_LINE_BYTES} bytes"))),
        length => Ok(length > 0),
    }
}

fn import(
    session: &Session,
    Transfer { holder, file }: &Transfer,
    from_line: u64,
    mandatory: Option<bool>,
) -> anyhow::Result<u64> {
    let (mut input, mut next_line, mut count) = (open(file)?, 1, 0);
    while next_line < from_line && input.skip_until(b'\n')? > 0 {
        next_line += 1;
    }
    loop {
        let (mut batch, first_line) = (Vec::new(), next_line);
        while batch.len() < BATCH_BYTES
            && next_line - first_line < BATCH_LINES
            && read_line(&mut input, next_line, &mut batch)?
        {
            next_line += 1;
        }
        // The last batch is empty. It also finds a missing exchange when the file has no lines.
        let is_last = batch.is_empty();
        let request = session.client.post(&["schedule-lines", session.vhost(), holder.name()]);
        let request = request.query("mandatory", mandatory);
        let progress = || format!("stopped with the lines before {first_line} imported, and perhaps some after");
        let report = match request.query("first_line", Some(first_line)).body(batch).answer().with_context(progress)? {
            refusal if refusal.status == 400 => return Err(Exit::BadData.because(refusal.reason())),
            answer => answer.json().with_context(progress)?,
        };
        count += report["imported"].as_u64().unwrap_or_default();
        if is_last {
            return Ok(count);
        }
    }
}
