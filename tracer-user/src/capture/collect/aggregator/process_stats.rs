//! The rows of one program, or of many that have folded.

use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tracer_ebpf::{
    slot::{Owner, ProcessKey, SlotHandle},
    target::TargetId,
};

use super::{process_time::ProcessTime, slowdown::Slowdown};
use crate::{
    capture::{
        collect::{
            identity::ProcessMetadata,
            scripts::{self, Script},
        },
        stacks::{KERNEL, RawStack, Symbols},
    },
    recording::{
        About, Callers, Contributor, Detail, Frame, Name, Origin, Processes, Row, Slice, Stack,
        Timeline, Usage, Who,
    },
};

pub type SourceKey = (Name, About);

/// A row that is still growing.
#[derive(Default)]
pub struct Entry {
    pub(super) usage: Usage,
    pub(super) timeline: Timeline,
    pub detail: Detail,
    /// Stacks get their names only when a recording is made, since a JIT's may come late.
    pub(super) samples: HashMap<RawStack, u64>,
    recent_targets: Option<Box<RecentTargets>>,
}

struct RecentTargets {
    since: Duration,
    seen: HashSet<TargetId>,
}

impl Entry {
    pub fn note_target(&mut self, target: TargetId, now: Duration) {
        const MOST: usize = 1 << 17;
        let fresh = || Box::new(RecentTargets { since: now, seen: HashSet::default() });
        let seen = &mut self.recent_targets.get_or_insert_with(fresh).seen;
        seen.extend((seen.len() < MOST).then_some(target));
        self.detail.gauges.targets = self.detail.gauges.targets.max(Some(seen.len() as u64));
    }

    /// A scan takes less than this, and few processes come and go in it.
    pub(super) fn forget_old_targets(&mut self, now: Duration) {
        const LONGEST_SCAN: Duration = Duration::from_secs(4);
        self.recent_targets.take_if(|recent| now.saturating_sub(recent.since) > LONGEST_SCAN);
    }

    pub(super) fn add(&mut self, interval: u32, usage: Usage) {
        self.usage.add(&usage);
        self.timeline.add(Slice::new(interval, usage));
    }

    /// Moves each of `parts`, an interval's index and a CPU time, out of the latest interval.
    pub fn move_cpu_time_back(&mut self, parts: &[(u32, u64)]) {
        parts.iter().for_each(|&(interval, cpu_ns)| self.timeline.move_cpu_time(interval, cpu_ns));
    }

    fn absorb(&mut self, other: Self) {
        self.usage.add(&other.usage);
        self.timeline.absorb(other.timeline);
        self.detail.absorb(other.detail);
        self.detail.threads.forget_ids();
        for (stack, weight) in other.samples {
            *self.samples.entry(stack).or_default() += weight;
        }
    }

    pub(super) fn row(
        &self,
        who: &Who,
        (source, about): &SourceKey,
        symbols: &mut Symbols,
        copy: fn(&Timeline) -> Timeline,
    ) -> Row {
        let mut detail = self.detail.clone();
        let has_later = self.samples.keys().any(|stack| matches!(stack, RawStack::User(_)));
        for (stack, &weight) in &self.samples {
            let (stacks, locations) = match stack {
                RawStack::Early(_) if has_later => continue,
                RawStack::User(locations) | RawStack::Early(locations) => {
                    (&mut detail.user_stacks, locations)
                }
                RawStack::Kernel(locations) => (&mut detail.kernel_stacks, locations),
            };
            let frames = symbols.frames(locations);
            if !frames.iter().any(is_probe) {
                stacks.push(Stack { weight, frames });
            }
        }
        detail.condense();
        Row {
            who: who.clone(),
            source: source.clone(),
            about: *about,
            usage: self.usage.clone(),
            timeline: copy(&self.timeline),
            own_timeline: None,
            detail,
        }
    }
}

/// The probes' own time is taken off every latency, so it must not show in the stacks either.
fn is_probe(Frame { function, module, .. }: &Frame) -> bool {
    module.raw() == KERNEL
        && ["bpf_prog_", "bpf_trace_run", "kprobe_multi_link_", "fprobe_", "trace_call_bpf"]
            .iter()
            .any(|part| function.raw().contains(part))
}

pub struct ProcessStats {
    pub who: Who,
    pub script: Option<Script>,
    /// The newest handle, whose label gave the name: a process may rename itself.
    pub named_by: SlotHandle,
    pub started_ns: u64,
    pub parent: ProcessKey,
    pub has_ended: bool,
    /// Whether it had rows before the last cut.
    pub has_asked_before: bool,
    pub time: ProcessTime,
    pub entries: HashMap<SourceKey, Entry>,
    /// By thread id.
    slowdowns: HashMap<u32, Slowdown>,
}

impl ProcessStats {
    pub fn new(
        process: ProcessKey,
        owner: &Owner,
        handle: SlotHandle,
        process_metadata: ProcessMetadata,
    ) -> Self {
        let visible = |pid| (pid != 0).then_some(pid);
        let who = Who {
            pid: visible(owner.pid),
            comm: Name::from_c_bytes(&owner.comm),
            // JavaScript reads only 53 bits of a JSON number.
            instance: process.0 >> 11,
            processes: Processes::ONE,
            parent_pid: visible(owner.parent_pid),
            parent_comm: Some(Name::from_c_bytes(&owner.parent_comm)),
            host: None,
            observed_ns: None,
            origin: Origin::default(),
        };
        let mut stats = Self {
            who,
            script: None,
            named_by: handle,
            started_ns: owner.started_ns,
            parent: owner.parent,
            has_ended: false,
            has_asked_before: false,
            time: ProcessTime::default(),
            entries: HashMap::default(),
            slowdowns: HashMap::default(),
        };
        stats.set_metadata(process_metadata);
        stats
    }

    pub fn set_metadata(
        &mut self,
        ProcessMetadata { origin, script, earlier_cpu_ns }: ProcessMetadata,
    ) {
        let comm = self.who.origin.kernel_comm.take().unwrap_or_else(|| self.who.comm.clone());
        (self.who.origin, self.script) = (origin, script);
        // On a busy host the kernel side forgets that it has introduced a program.
        self.time.reading_ns = self.time.reading_ns.or(earlier_cpu_ns);
        self.rename(comm);
    }

    /// `comm` is as the kernel has it.
    pub fn rename(&mut self, comm: Name) {
        self.who.comm = scripts::full_name(
            comm.clone(),
            self.who.origin.executable.as_ref(),
            self.script.as_ref(),
        );
        self.who.origin.kernel_comm = (comm != self.who.comm).then_some(comm);
    }

    pub fn clear(&mut self) {
        self.has_asked_before |= !self.entries.is_empty();
        self.entries.clear();
        self.time.spent_ns = None;
        self.slowdowns.clear();
    }

    pub fn note_slowdown(&mut self, tid: u32, slowdown: Slowdown) {
        const MAX_THREADS: usize = 4096;
        if let Some(earlier) = self.slowdowns.get_mut(&tid) {
            earlier.add(slowdown);
        } else if self.slowdowns.len() < MAX_THREADS {
            self.slowdowns.insert(tid, slowdown);
        }
    }

    /// See [`Usage::displaced_ns`].
    pub fn displaced_ns(&self, entry: &Entry, duration_ns: u64) -> u64 {
        let of_thread = |thread: &Contributor| {
            Some(
                thread.cpu_ns as f64 * (self.slowdowns.get(&thread.id?)?.factor(duration_ns) - 1.0),
            )
        };
        entry.detail.threads.iter().filter_map(of_thread).sum::<f64>() as u64
    }

    pub fn callers(&self, entry: &Entry, duration_ns: u64) -> Callers {
        let mut all = Callers::default();
        for thread in entry.detail.threads.iter() {
            let Some(slowdown) = thread.id.and_then(|id| self.slowdowns.get(&id)) else { continue };
            all.other_ns += (thread.cpu_ns as f64 * slowdown.other_work()) as u64;
            if let Some(starvation) = slowdown.starvation(duration_ns) {
                all.saturated_ns += thread.cpu_ns;
                all.starved_ns += (thread.cpu_ns as f64 * starvation) as u64;
            }
        }
        all
    }

    /// Takes in another's entries, and returns how many rows that saves.
    pub fn absorb(&mut self, other: Self) -> usize {
        let before = self.entries.len() + other.entries.len();
        self.who.processes = self.who.processes.plus(other.who.processes);
        self.time.spent_ns = self.time.spent_ns.zip(other.time.spent_ns).map(|(a, b)| a + b);
        for (source, entry) in other.entries {
            self.entries.entry(source).or_default().absorb(entry);
        }
        before - self.entries.len()
    }
}
