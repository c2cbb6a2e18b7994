//! How the programs were attached to the kernel.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Fentry,
    Kprobe,
    #[default]
    Tracepoint,
}

display_as_saved!(Engine);

/// The kind of hook on the calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attachment {
    Fentry,
    Kprobe,
    TpBtf,
    PerfTracepoint,
    /// Only in recordings of earlier releases.
    KprobeTracepoint,
}

impl Attachment {
    pub fn engine(self) -> Engine {
        match self {
            Self::Fentry => Engine::Fentry,
            Self::Kprobe => Engine::Kprobe,
            Self::TpBtf | Self::PerfTracepoint | Self::KprobeTracepoint => Engine::Tracepoint,
        }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Fentry => "fentry",
            Self::Kprobe => "kprobe.multi",
            Self::TpBtf => "tp_btf",
            Self::PerfTracepoint => "perf tracepoint",
            Self::KprobeTracepoint => "tracepoint kprobe",
        })
    }
}

/// A change of hooks during a run, because the kernel had begun to skip them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub from: Attachment,
    pub to: Attachment,
    /// From the start of the run.
    pub at_ns: u64,
    /// For how long nothing was counted.
    pub gap_ns: u64,
}

/// Other tracers' hooks on the calls that tracer times.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OtherHooks {
    /// The tracepoints and functions.
    pub on: Vec<Name>,
    /// Without CAP_SYS_ADMIN, only those of another tracer process are found.
    pub is_complete: bool,
}

impl OtherHooks {
    pub fn are_present(&self) -> bool {
        !self.on.is_empty()
    }
}
