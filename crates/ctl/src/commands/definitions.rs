//! Exporting and importing definitions.

use std::io::Read;
use std::path::PathBuf;

use super::{Session, items, open, save};
use crate::Exit;
use crate::client::Answer;
use crate::output::plain;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum DefinitionCommand {
    /// Write users, virtual hosts, permissions, policies, parameters, queues, exchanges and bindings as JSON
    ExportDefinitions(Document),
    /// Read such a file, from DueMQ or RabbitMQ. Nothing changes unless all of it is right
    ImportDefinitions(Document),
}

#[derive(clap::Args)]
pub struct Document {
    /// `-` stands for standard input or output
    #[arg(default_value = "-")]
    file: PathBuf,
    #[arg(long, value_parser = ["json"], ignore_case = true, hide = true)]
    format: Option<String>,
}

impl DefinitionCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        let path: Vec<_> = ["definitions"].into_iter().chain(session.chosen_vhost.as_deref()).collect();
        match self {
            Self::ExportDefinitions(Document { file, .. }) => {
                if file != *"-" {
                    output.inform(format!("Exporting definitions in JSON to a file at \"{}\" ...", file.display()))?;
                }
                let definitions = client.get(&path).answer()?.successful()?.body;
                save(output, &file, |out| Ok(out.write_all(&definitions).and_then(|()| writeln!(out))?))
            }
            Self::ImportDefinitions(Document { file, .. }) => {
                let source =
                    if file == *"-" { "standard input".into() } else { format!("a file at \"{}\"", file.display()) };
                output.inform(format!("Importing definitions in JSON from {source} ..."))?;
                let mut definitions = Vec::new();
                open(&file)?.read_to_end(&mut definitions)?;
                if definitions.trim_ascii().is_empty() {
                    return Err(Exit::BadData.because(format!("there is nothing in {source}")));
                }
                match client.post(&path).query("report", Some(true)).body(definitions).answer()? {
                    refusal if refusal.status == 400 => Err(Exit::BadData.because(refusal.reason())),
                    answer => print_report(session, answer),
                }
            }
        }
    }
}

fn print_report(Session { output, .. }: &Session, answer: Answer) -> anyhow::Result<()> {
    let summary = answer.headers.get("x-imported").and_then(|it| it.to_str().ok()).map(|it| format!("Imported ({it})"));
    let report = answer.json()?;
    items(&report["warnings"]).for_each(|warning| eprintln!("Warning: {}", plain(warning)));
    match summary {
        Some(summary) if output.is_json() => Ok(output.result(summary, report)?),
        Some(summary) => Ok(output.inform(summary)?),
        None => Ok(()),
    }
}
