//! All the CPU time that a process uses during a recording.

use std::time::Duration;

use nix::{time::clock_getcpuclockid, unistd::Pid};

#[derive(Default)]
pub struct ProcessTime {
    /// Its clock, when that was last seen.
    pub reading_ns: Option<u64>,
    pub spent_ns: Option<u64>,
}

impl ProcessTime {
    pub fn note(&mut self, reading_ns: u64) {
        if let Some(earlier_ns) = self.reading_ns {
            *self.spent_ns.get_or_insert(0) += reading_ns.saturating_sub(earlier_ns);
        }
        self.reading_ns = self.reading_ns.max(Some(reading_ns));
    }

    /// If the process has just gone, its exit will bring the last reading.
    pub fn read_clock(&mut self, pid: u32) {
        if let Ok(time) = clock_getcpuclockid(Pid::from_raw(pid as i32)).and_then(|it| it.now()) {
            self.note(Duration::from(time).as_nanos() as u64);
        }
    }
}
