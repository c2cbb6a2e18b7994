//! `tracer generate`

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, roman},
};

use super::{Cli, console::Stream};

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

pub fn run(document: Document) -> Result<ExitCode> {
    let mut text = Vec::new();
    let mut complete =
        |shell| clap_complete::generate(shell, &mut Cli::command(), "tracer", &mut text);
    match document {
        Document::Bash => complete(Shell::Bash),
        Document::Zsh => complete(Shell::Zsh),
        Document::Fish => complete(Shell::Fish),
        Document::Man => manual(&mut text)?,
    }
    Stream::Output.show(str::from_utf8(&text)?)?;
    Ok(ExitCode::SUCCESS)
}

const CLOSING_SECTIONS: &str = "\
.SH EXIT STATUS
0 on success, 1 after an error, 2 for a mistake in the arguments, and 3 if the gate of diff fails.
With a command, run returns the command's status unless tracer itself has failed.
.SH ENVIRONMENT
.TP
SUDO_UID, SUDO_GID
The user as whom the command runs, and who owns the output files.
.TP
OTEL_EXPORTER_OTLP_HEADERS
Headers for OTLP requests, as NAME=VALUE,NAME=VALUE.
.TP
NO_COLOR
Turns off colour in the live view.
";

/// One page, with a section for each subcommand.
fn manual(out: &mut Vec<u8>) -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let page = Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    for subcommand in command.get_subcommands_mut().filter(|subcommand| !subcommand.is_hide_set()) {
        // The library's own synopsis leaves out the `--` before a command.
        let usage = subcommand.render_usage().to_string();
        Roff::new()
            .control("SH", [&*format!("TRACER {}", subcommand.get_name().to_uppercase())])
            .text([roman(subcommand.get_about().unwrap_or_default().to_string())])
            .control("PP", [])
            .text([roman(usage)])
            .to_writer(out)?;
        let mut options = Vec::new();
        Man::new(subcommand.clone()).render_options_section(&mut options)?;
        out.extend(str::from_utf8(&options)?.replace(".SH OPTIONS\n", "").bytes());
    }
    out.extend(CLOSING_SECTIONS.bytes());
    Ok(page.render_version_section(out)?)
}
