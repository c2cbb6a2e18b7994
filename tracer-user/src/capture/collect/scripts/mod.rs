//! Picks the name of the script, module, jar or main class out of an interpreter's arguments.
//!
//! The other arguments can hold secrets, so a name must pass two independent checks: [`options`]
//! and [`validation`].

mod options;
#[cfg(test)]
mod tests;
mod validation;

use tracer_ebpf::event::CommandLine;

use crate::recording::Name;

fn strip_directory(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What an interpreter runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Script {
    pub name: Name,
    /// The name by which the interpreter was started.
    started_as: Name,
}

impl Script {
    pub fn in_event(event: &CommandLine) -> Option<Self> {
        Self::in_arguments(&String::from_utf8_lossy(event.text.get(..event.length as usize)?))
    }

    fn in_arguments(text: &str) -> Option<Self> {
        let argv: Vec<_> = text.split_terminator('\0').collect();
        let (interpreter_path, arguments) = argv.split_first()?;
        let started_as = strip_directory(interpreter_path);
        let program = started_as.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
        // The kernel side truncates each argument to `PIECE` bytes, including the NUL.
        let operand = options::find_operand(program, arguments)
            .filter(|operand| arguments[operand.index].len() < CommandLine::PIECE - 1)?;
        let name = validation::extract_name(operand)?;
        Some(Self { name: name.into(), started_as: started_as.into() })
    }
}

/// A process's name in full. One that it gave itself stays.
pub fn full_name(comm: Name, executable: Option<&Name>, script: Option<&Script>) -> Name {
    const LONGEST_COMM: usize = 15;
    let is_from = |full: &str| {
        comm.raw() == full || (comm.raw().len() == LONGEST_COMM && full.starts_with(comm.raw()))
    };
    let is_nodes_first_thread = ["MainThread", "node-MainThread"].contains(&comm.raw());
    let is_default = |it: &&Script| {
        is_from(it.started_as.raw()) || is_from(it.name.raw()) || is_nodes_first_thread
    };
    let program = executable
        .map(|path| strip_directory(path.raw()))
        .filter(|name| is_from(name) || is_nodes_first_thread);
    script
        .filter(is_default)
        .map(|script| script.name.clone())
        .or(program.map(Name::from))
        .unwrap_or(comm)
}
