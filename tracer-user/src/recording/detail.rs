//! What leads from a row to its fix: who asked, about whom, from which code, and who paid.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Name, Slowest, usage::increase};

/// Of all the rows of a run.
pub const MOST_STACKS: usize = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    #[serde(skip_serializing_if = "Contributors::is_empty")]
    pub threads: Contributors,
    /// The processes or cgroups that the queries were about.
    #[serde(skip_serializing_if = "Contributors::is_empty", rename = "subjects")]
    pub targets: Contributors,
    /// Reads that had not returned when the recording was taken.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub in_flight: Vec<InFlight>,
    #[serde(skip_serializing_if = "Slowest::is_empty")]
    pub slowest: Slowest,
    pub gauges: Gauges,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<Language>,
    /// Weighted by estimated CPU time, in nanoseconds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user_stacks: Vec<Stack>,
    /// Weighted by the number of timer samples.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kernel_stacks: Vec<Stack>,
}

impl Detail {
    pub fn absorb(&mut self, other: Self) {
        other.threads.0.into_iter().for_each(|thread| self.threads.add(thread));
        other.targets.0.into_iter().for_each(|target| self.targets.add(target));
        self.in_flight.extend(other.in_flight);
        self.slowest.absorb(other.slowest);
        self.gauges.raise(other.gauges);
        self.language = self.language.max(other.language);
        self.user_stacks.extend(other.user_stacks);
        self.kernel_stacks.extend(other.kernel_stacks);
    }

    /// Applies `scale` to each of its counts and times.
    pub(super) fn scale(&mut self, scale: impl Fn(&mut u64)) {
        for Contributor { queries, cpu_ns, stall, .. } in
            self.threads.0.iter_mut().chain(&mut self.targets.0)
        {
            [queries, cpu_ns].into_iter().for_each(&scale);
            if let Some(stall) = stall {
                scale(&mut stall.total_ns);
                stall.longest_ns = stall.longest_ns.min(stall.total_ns);
            }
        }
        self.user_stacks.iter_mut().for_each(|stack| scale(&mut stack.weight));
    }

    /// Keeps only what a reader could want, in order of weight.
    pub fn condense(&mut self) {
        const CONTRIBUTORS_KEPT: usize = 16;
        self.threads.keep_most_expensive(CONTRIBUTORS_KEPT);
        self.targets.keep_most_expensive(CONTRIBUTORS_KEPT);
        self.put_in_order();
    }

    /// Joins equal stacks, and puts the heaviest and the oldest first.
    pub fn put_in_order(&mut self) {
        self.in_flight.sort_by_cached_key(|read| {
            (Reverse(read.age_ns), read.target_pid, read.target.clone())
        });
        for stacks in [&mut self.user_stacks, &mut self.kernel_stacks] {
            stacks.sort_unstable_by(|a, b| a.frames.cmp(&b.frames));
            stacks.dedup_by(|next, kept| {
                (next.frames == kept.frames)
                    .then(|| increase(&mut kept.weight, next.weight))
                    .is_some()
            });
            stacks.sort_by_key(|stack| Reverse(stack.weight));
        }
    }
}

/// What a program is written in. Any other compiled language counts as C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    C,
    Rust,
    Go,
    Java,
    Python,
    Node,
    Ruby,
    /// Such as a shell, or Perl.
    Script,
}

impl Language {
    /// The language that an interpreter of this name runs.
    pub fn run_by(program: &str) -> Option<Self> {
        Some(match program.split(|it: char| it.is_ascii_digit()).next()? {
            "java" => Self::Java,
            "python" | "pypy" | "platform-python" => Self::Python,
            "node" | "nodejs" => Self::Node,
            "ruby" => Self::Ruby,
            "sh" | "bash" | "dash" | "zsh" | "ksh" | "busybox" | "perl" | "php" => Self::Script,
            _ => return None,
        })
    }
}

/// A thread, a process or a cgroup, and its part of a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contributor {
    pub name: Name,
    /// A thread's or a process's id.
    pub id: Option<u32>,
    pub queries: u64,
    pub cpu_ns: u64,
    /// `None` unless this is a process whose stalls were being measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
}

/// How long a process's threads waited for their address-space lock behind a row's reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stall {
    pub total_ns: u64,
    pub longest_ns: u64,
}

impl Contributor {
    fn key(&self) -> (Option<u32>, &Name) {
        (self.id, &self.name)
    }

    fn weight(&self) -> u64 {
        self.cpu_ns.saturating_add(self.stall.map_or(0, |stall| stall.total_ns))
    }
}

/// In the order of their ids and names. The cheapest are dropped when there are too many, so each
/// figure is a lower bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contributors(Vec<Contributor>);

impl Contributors {
    const MOST: usize = 1024;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Contributor> {
        self.0.iter()
    }

    pub fn most_expensive_first(&self) -> Vec<&Contributor> {
        let mut contributors: Vec<_> = self.0.iter().collect();
        contributors.sort_by_key(|contributor| Reverse(contributor.weight()));
        contributors
    }

    pub fn add(&mut self, new: Contributor) {
        self.insert(new);
        if self.0.len() > Self::MOST {
            self.keep_most_expensive(Self::MOST / 2);
        }
    }

    /// Adds all of `other` and evicts nothing, so the result does not depend on the order of calls.
    pub(super) fn merge_unbounded(&mut self, other: Self) {
        other.0.into_iter().for_each(|contributor| self.insert(contributor));
    }

    fn insert(&mut self, new: Contributor) {
        match self.0.binary_search_by(|contributor| contributor.key().cmp(&new.key())) {
            Ok(at) => {
                let contributor = &mut self.0[at];
                increase(&mut contributor.queries, new.queries);
                increase(&mut contributor.cpu_ns, new.cpu_ns);
                if let Some(more) = new.stall {
                    let stall = contributor.stall.get_or_insert_default();
                    increase(&mut stall.total_ns, more.total_ns);
                    stall.longest_ns = stall.longest_ns.max(more.longest_ns);
                }
            }
            Err(at) => {
                // Most rows have one thread, and a vector's first growth is to four.
                self.0.reserve_exact(usize::from(self.0.is_empty()));
                self.0.insert(at, new);
            }
        }
    }

    /// Adds up those that share a name, for a row of many processes.
    pub fn forget_ids(&mut self) {
        std::mem::take(&mut self.0)
            .into_iter()
            .for_each(|contributor| self.add(Contributor { id: None, ..contributor }));
    }

    fn keep_most_expensive(&mut self, count: usize) {
        if self.0.len() > count {
            self.0.select_nth_unstable_by_key(count, |contributor| Reverse(contributor.weight()));
            self.0.truncate(count);
            self.0.sort_unstable_by(|a, b| a.key().cmp(&b.key()));
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    pub age_ns: u64,
    /// The process or cgroup that it is about.
    #[serde(rename = "subject")]
    pub target: Option<Name>,
    #[serde(rename = "subject_pid")]
    pub target_pid: Option<u32>,
}

/// The largest seen in a process that the row was about, at its slowest calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauges {
    pub threads: Option<u64>,
    pub resident_bytes: Option<u64>,
    pub descriptors: Option<u64>,
    pub mounts: Option<u64>,
    /// The kernel's buffer for the open file, and the length that the caller asked for.
    pub file_buffer_bytes: Option<u64>,
    pub caller_buffer_bytes: Option<u64>,
    /// The most processes, cgroups or devices that it was about within a few seconds.
    pub targets: Option<u64>,
}

impl Gauges {
    pub fn raise(&mut self, other: Self) {
        self.threads = self.threads.max(other.threads);
        self.resident_bytes = self.resident_bytes.max(other.resident_bytes);
        self.descriptors = self.descriptors.max(other.descriptors);
        self.mounts = self.mounts.max(other.mounts);
        self.targets = self.targets.max(other.targets);
        self.file_buffer_bytes = self.file_buffer_bytes.max(other.file_buffer_bytes);
        self.caller_buffer_bytes = self.caller_buffer_bytes.max(other.caller_buffer_bytes);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    pub weight: u64,
    /// Innermost first.
    pub frames: Vec<Frame>,
}

impl Stack {
    /// At least 1, since it is a divisor.
    pub fn total_weight(stacks: &[Self]) -> f64 {
        stacks.iter().map(|stack| stack.weight as f64).sum::<f64>().max(1.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// Where it has no symbol, the module and the offset in it.
    pub function: Name,
    pub module: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// Whether it is in a library or a runtime, and not in the program's own code.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_library: bool,
}

impl Frame {
    /// The modules of code that is in no file.
    pub const PYTHON: &str = "[python]";
    pub const JAVA: &str = "[java]";
    pub const GENERATED: &str = "[jit]";

    pub fn unnamed(module: &str) -> Self {
        let function = if module == Self::GENERATED { "[generated code]" } else { module };
        Self { function: function.into(), module: module.into(), ..Self::default() }
    }

    pub fn is_named(&self) -> bool {
        let offset = self.function.raw().strip_prefix(self.module.raw());
        !self.function.raw().starts_with('[')
            && offset.is_none_or(|it| !it.is_empty() && !it.starts_with("+0x"))
    }

    pub fn is_interpreted(&self) -> bool {
        [Self::PYTHON, Self::JAVA, Self::GENERATED].contains(&self.module.raw())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expensive_one_outlasts_a_flood_of_cheap_ones() {
        let mut contributors = Contributors::default();
        for id in 0..20_000 {
            contributors.add(Contributor { id: Some(id), cpu_ns: 1, ..Contributor::default() });
            contributors.add(Contributor { id: Some(70_000), cpu_ns: 2, ..Contributor::default() });
        }
        assert!(contributors.0.len() <= Contributors::MOST);
        assert_eq!(contributors.most_expensive_first()[0].cpu_ns, 40_000);
    }
}
