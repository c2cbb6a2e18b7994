//! Tells a program's language, by its interpreter's name or by the marks that its compiler left.

use std::{fs::File, time::Duration};

use object::{Object, ObjectSection, ReadCache};

use super::lookups::Lookups;
use crate::{
    os::foreign_files,
    recording::{Language, Name, Row},
};

/// An executable is opened only for a row that could be part of a finding.
const NOTABLE_CPU_NS: u64 = 200_000;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Executable {
    path: Name,
    pid: Option<u32>,
    is_in_container: bool,
}

pub struct Languages(Lookups<Executable, Language>);

impl Default for Languages {
    fn default() -> Self {
        Self(Lookups::new(|executable| compiled_from(&executable.open()?)))
    }
}

impl Languages {
    /// Gives each row its language, if that is known within `timeout`.
    pub fn name(&mut self, rows: &mut [Row], timeout: Duration) {
        let interpreted = |row: &Row| row.who.origin.program().and_then(Language::run_by);
        let is_asked =
            |row: &&Row| row.usage.cpu_ns() >= NOTABLE_CPU_NS && interpreted(row).is_none();
        self.0.ask(rows.iter().filter(is_asked).filter_map(Executable::of), timeout);
        for row in rows {
            row.detail.language =
                interpreted(row).or_else(|| self.0.answer(&Executable::of(row)?).copied());
        }
    }
}

impl Executable {
    fn of(row: &Row) -> Option<Self> {
        let origin = &row.who.origin;
        Some(Self {
            path: origin.executable.clone()?,
            pid: row.who.pid,
            is_in_container: origin.container.is_some(),
        })
    }

    fn open(&self) -> Option<File> {
        let inside = self.pid.and_then(|pid| foreign_files::handle_inside(pid, self.path.raw()));
        let outside = || (!self.is_in_container).then(|| foreign_files::handle(self.path.raw()))?;
        foreign_files::open_if_regular(&inside.or_else(outside)?)
    }
}

fn compiled_from(file: &File) -> Option<Language> {
    const LONGEST_COMMENT: u64 = 1 << 16;
    let contents = ReadCache::new(file);
    let elf = object::File::parse(&contents).ok()?;
    let has = |section| elf.section_by_name(section).is_some();
    let comment = elf.section_by_name(".comment").filter(|it| it.size() < LONGEST_COMMENT);
    let comment = comment.and_then(|it| it.data().ok()).unwrap_or_default();
    Some(if has(".go.buildinfo") || has(".gopclntab") {
        Language::Go
    } else if comment.split(|&byte| byte == 0).any(|tool| tool.starts_with(b"rustc")) {
        Language::Rust
    } else {
        Language::C
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_program_is_in_rust_and_the_shell_in_c() {
        let of = |path| compiled_from(&File::open(path).unwrap());
        assert_eq!(
            ["/proc/self/exe", "/bin/sh"].map(of),
            [Some(Language::Rust), Some(Language::C)]
        );
    }
}
