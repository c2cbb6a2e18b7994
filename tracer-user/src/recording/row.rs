//! A row: one process, one source, one target.

use serde::{Deserialize, Serialize};

use super::{ByOperation, Callers, Detail, Distribution, Name, Timeline, Usage, source};

/// Whom a source is about.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum About {
    #[serde(rename = "self")]
    Caller,
    Other,
    #[default]
    Host,
}

display_as_saved!(About);

/// How many processes a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Processes {
    Counted(u64),
    /// The row has the calls that found no free slot, or a benchmark's samples.
    Unknown,
}

impl Default for Processes {
    fn default() -> Self {
        Self::ONE
    }
}

impl Processes {
    pub const ONE: Self = Self::Counted(1);

    pub fn count(self) -> Option<u64> {
        match self {
            Self::Counted(count) => Some(count),
            Self::Unknown => None,
        }
    }

    /// The count, if it is above one.
    pub fn many(self) -> Option<u64> {
        self.count().filter(|&count| count > 1)
    }

    pub fn plus(self, other: Self) -> Self {
        self.count()
            .zip(other.count())
            .map_or(Self::Unknown, |(a, b)| Self::Counted(a.saturating_add(b)))
    }
}

/// One process, or many short-lived ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Who {
    /// `None` for many processes, or for one outside tracer's PID namespace.
    pub pid: Option<u32>,
    pub comm: Name,
    /// Tells apart two programs that had the same PID and name. It is the same in every recording.
    pub instance: u64,
    pub processes: Processes,
    pub parent_pid: Option<u32>,
    pub parent_comm: Option<Name>,
    /// Which machine, in a recording merged from several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Name>,
    /// For how long that machine was watched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_ns: Option<u64>,
    pub origin: Origin,
}

impl Who {
    /// Whether it is a group that was made by a name, such as a program's or a container's.
    pub fn is_by_name(&self) -> bool {
        self.pid.is_none() && self.parent_comm.is_none() && self.processes != Processes::Unknown
    }

    /// Stands for the calls that found no room in a row of their own.
    pub fn unknown() -> Self {
        Self { comm: OTHER.into(), processes: Processes::Unknown, ..Self::default() }
    }
}

/// Where a process comes from, as at its first query. Each is `None` if unknown or not shared.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub uid: Option<u32>,
    pub user: Option<Name>,
    pub executable: Option<Name>,
    /// The kernel's name for it, if the row has a better one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kernel_comm: Option<Name>,
    pub cgroup: Option<Name>,
    pub unit: Option<Name>,
    pub container: Option<Name>,
    pub runtime: Option<Name>,
    pub pod: Option<Name>,
    /// The PID in the process's own namespace.
    pub inner_pid: Option<u32>,
    /// Whether its privileges allow it a perf event, and it has no seccomp filter.
    pub may_use_perf: Option<bool>,
}

impl Origin {
    /// The executable's name, without its directory.
    pub fn program(&self) -> Option<&str> {
        self.executable.as_ref()?.raw().rsplit('/').next()
    }

    /// The container's name, or its id as the runtimes' own tools show it.
    pub fn short_container(&self) -> Option<Name> {
        let is_id = |name: &Name| {
            name.raw().len() == 64 && name.raw().bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        self.container
            .as_ref()
            .map(|name| if is_id(name) { name.raw()[..12].into() } else { name.clone() })
    }
}

/// The name of the process and the source in the row of the calls that found no free slot.
pub const OTHER: &str = "other";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SavedRow")]
pub struct Row {
    #[serde(flatten)]
    pub who: Who,
    pub source: Name,
    #[serde(rename = "target")]
    pub about: About,
    #[serde(flatten)]
    pub usage: Usage,
    pub timeline: Timeline,
    /// The same by the intervals of its host's runs, if those are not the recording's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_timeline: Option<Timeline>,
    pub detail: Detail,
}

impl Row {
    /// The share of the sampled queries that got the same answer as the one before. Of a burst over
    /// many files only the first few are sampled, and they do not stand for the rest.
    pub fn same_share(&self) -> Option<f64> {
        const FEWEST_COMPARED: u64 = 4;
        const MOST_FILES: u64 = 16;
        let (usage, gauges) = (&self.usage, self.detail.gauges);
        let in_each_target = match self.source.raw().contains("<tid>") {
            true => gauges.threads.unwrap_or(1),
            false if source::has_inner_id(&self.source) => u64::MAX,
            false => 1,
        };
        let files = in_each_target.saturating_mul(gauges.targets.unwrap_or(1));
        let is_fair = files.min(usage.queries / usage.bursts.max(1)) <= MOST_FILES;
        (is_fair && usage.compared_answers >= FEWEST_COMPARED)
            .then(|| (usage.same_answers as f64 / usage.compared_answers as f64).min(1.0))
    }

    /// Takes in another row's figures.
    pub fn absorb(&mut self, other: Self) {
        let Self { who: _, source: _, about: _, usage, timeline, own_timeline, detail } = other;
        self.usage.add(&usage);
        self.timeline.absorb(timeline);
        if let Some((ours, theirs)) = self.own_timeline.as_mut().zip(own_timeline) {
            ours.absorb(theirs);
        }
        self.detail.absorb(detail);
    }
}

macro_rules! saved_row {
    ($($(#[$doc:meta])* $total:ident,)+) => {
        /// A [`Row`] as it lies in the file. Reading its flattened parts through serde takes twice as long.
        #[derive(Deserialize)]
        struct SavedRow {
            pid: Option<u32>,
            comm: Name,
            instance: u64,
            processes: Option<u64>,
            parent_pid: Option<u32>,
            parent_comm: Option<Name>,
            host: Option<Name>,
            observed_ns: Option<u64>,
            origin: Origin,
            source: Name,
            target: About,
            // A file is older than some of these.
            $(#[serde(default)] $total: u64,)+
            #[serde(default)]
            kprobe_calls: u64,
            calls: ByOperation<u64>,
            time_ns: ByOperation<u64>,
            #[serde(default)]
            displaced_ns: u64,
            callers: Option<Callers>,
            process_cpu_ns: Option<u64>,
            latency_ns: Distribution,
            kernel_bytes: Option<Distribution>,
            estimated_kernel_bytes: Option<u64>,
            timeline: Timeline,
            own_timeline: Option<Timeline>,
            detail: Detail,
        }

        impl From<SavedRow> for Row {
            fn from(saved: SavedRow) -> Self {
                Self {
                    who: Who {
                        pid: saved.pid,
                        comm: saved.comm,
                        instance: saved.instance,
                        processes: saved.processes.map_or(Processes::Unknown, Processes::Counted),
                        parent_pid: saved.parent_pid,
                        parent_comm: saved.parent_comm,
                        host: saved.host,
                        observed_ns: saved.observed_ns,
                        origin: saved.origin,
                    },
                    source: saved.source,
                    about: saved.target,
                    usage: Usage {
                        $($total: saved.$total,)+
                        kprobe_calls: saved.kprobe_calls,
                        calls: saved.calls,
                        time_ns: saved.time_ns,
                        displaced_ns: saved.displaced_ns,
                        callers: saved.callers,
                        process_cpu_ns: saved.process_cpu_ns,
                        latency_ns: saved.latency_ns,
                        kernel_bytes: saved.kernel_bytes.unwrap_or_default(),
                        estimated_kernel_bytes: saved.estimated_kernel_bytes,
                    },
                    timeline: saved.timeline,
                    own_timeline: saved.own_timeline,
                    detail: saved.detail,
                }
            }
        }
    };
}

tracer_ebpf::with_totals!(saved_row);
