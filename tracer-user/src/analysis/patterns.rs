//! How a process asks: in scans, in bursts, in tiny reads, or in vain.

use std::cmp::Reverse;

use tracer_ebpf::calls::SourceKind;

use crate::recording::{About, Row, Usage, source};

/// Fewer of anything are neither a scan nor a burst.
const FEWEST: u64 = 8;

/// What a scan visits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Population {
    Processes,
    Threads,
    Descriptors,
    Cgroups,
    Interfaces,
    Cpus,
    Devices,
}

/// The same files of many things of a kind, again and again.
#[derive(Clone, Debug)]
pub struct Scan<'a> {
    pub of: Population,
    /// The most expensive first, with those that list the population.
    pub rows: Vec<&'a Row>,
    pub breadth: u64,
    /// How many files it reads of most of them.
    pub files: u64,
    pub rounds: u64,
    /// How many threads a scan of processes visits, if they are far more than the processes.
    pub threads: Option<u64>,
    pub period_ns: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Pattern<'a> {
    Scan(Scan<'a>),
    /// So many queries of one file or dump, with no pause.
    Burst {
        row: &'a Row,
        queries: u64,
    },
    TinyReads(&'a Row),
    AlwaysFails(&'a Row),
}

impl<'a> Pattern<'a> {
    pub fn rows(&self) -> &[&'a Row] {
        match self {
            Self::Scan(scan) => &scan.rows,
            Self::Burst { row, .. } | Self::TinyReads(row) | Self::AlwaysFails(row) => {
                std::slice::from_ref(row)
            }
        }
    }

    pub fn cpu_ns(&self) -> u64 {
        self.rows().iter().fold(0, |total, row| total.saturating_add(row.usage.cpu_ns()))
    }

    pub fn has(&self, row: &Row) -> bool {
        self.rows().iter().any(|&ours| std::ptr::eq(ours, row))
    }
}

/// The patterns in the rows of one process, the most expensive first.
pub fn of<'a>(rows: &[&'a Row]) -> Vec<Pattern<'a>> {
    use Population::*;
    let (mut patterns, mut rest) = (Vec::new(), rows.to_vec());
    rest.sort_by_key(|row| Reverse(row.usage.cpu_ns()));
    for population in [Processes, Threads, Descriptors, Cgroups, Interfaces, Cpus, Devices] {
        if let Some(scan) = Scan::among(&rest, population) {
            rest.retain(|row| !population.includes(row));
            patterns.push(Pattern::Scan(scan));
        }
    }
    patterns.extend(
        rows.iter().filter(|row| has_tiny_reads(&row.usage)).map(|row| Pattern::TinyReads(row)),
    );
    for row in rest.into_iter().filter(|row| !has_tiny_reads(&row.usage)) {
        if always_fails(&row.usage) {
            patterns.push(Pattern::AlwaysFails(row));
        } else if let Some(queries) = burst_size(row).filter(|_| !row.usage.has_estimated_queries())
        {
            patterns.push(Pattern::Burst { row, queries });
        }
    }
    patterns.sort_by_key(|pattern| Reverse(pattern.cpu_ns()));
    patterns
}

fn has_tiny_reads(usage: &Usage) -> bool {
    const TINY_BYTES: u64 = 256;
    // A netlink answer comes in pieces of the kernel's choosing.
    usage.calls.write == 0
        && usage.calls.read / usage.queries.max(1) >= FEWEST
        && (1..=TINY_BYTES).contains(&usage.bytes_read.div_ceil(usage.calls.read))
}

fn always_fails(usage: &Usage) -> bool {
    usage.errors >= FEWEST
        && usage.bytes_read == 0
        && usage.errors >= usage.calls.open.max(usage.queries)
}

fn burst_size(row: &Row) -> Option<u64> {
    let usage = &row.usage;
    let is_of_one = row.detail.gauges.targets.is_none_or(|targets| targets == 1)
        && !source::has_inner_id(&row.source);
    let is_answer = usage.bytes_read != 0 && source::kind(&row.source) == SourceKind::Other;
    usage.queries.checked_div(usage.bursts).filter(|&size| size >= FEWEST && is_of_one && is_answer)
}

impl Population {
    pub fn plural(self) -> &'static str {
        match self {
            Self::Processes => "processes",
            Self::Threads => "threads",
            Self::Descriptors => "descriptors",
            Self::Cgroups => "cgroups",
            Self::Interfaces => "interfaces",
            Self::Cpus => "CPUs",
            Self::Devices => "devices",
        }
    }

    /// The directories that list it.
    fn listings(self) -> &'static [&'static str] {
        match self {
            Self::Processes => &["/proc"],
            Self::Threads => &["/proc/<pid>/task"],
            Self::Descriptors => &["/proc/<pid>/fd", "/proc/<pid>/fdinfo"],
            Self::Cgroups | Self::Interfaces | Self::Cpus | Self::Devices => &[],
        }
    }

    fn is_listed_by(self, row: &Row) -> bool {
        self.listings().contains(&row.source.raw())
    }

    fn includes(self, row: &Row) -> bool {
        let has = |part| row.source.raw().contains(part);
        self.is_listed_by(row)
            || match self {
                // The kernel gives a thread's clock only to its own process.
                Self::Processes => {
                    row.about == About::Other
                        && !has("clock_gettime(thread")
                        && row.detail.gauges.targets != Some(1)
                }
                Self::Threads => has("<tid>"),
                Self::Descriptors => has("<fd>"),
                Self::Cgroups => has("<cgroup>"),
                Self::Interfaces => has("<interface>"),
                Self::Cpus => has("cpu<n>") || has("policy<n>"),
                Self::Devices => has("<device>") || has("<n>"),
            }
    }
}

impl<'a> Scan<'a> {
    fn among(rows: &[&'a Row], of: Population) -> Option<Self> {
        let rows: Vec<_> = rows.iter().copied().filter(|row| of.includes(row)).collect();
        let listings =
            rows.iter().filter(|row| of.is_listed_by(row)).map(|row| row.usage.queries).max();
        let visits = || rows.iter().copied().filter(|row| !of.is_listed_by(row));
        let breadth_of = |row: &Row| match of {
            // A row's target is the process that they belong to.
            Population::Threads | Population::Descriptors => {
                let threads = row.detail.gauges.threads.filter(|_| of == Population::Threads);
                let visits = row.usage.queries.checked_div(listings?.max(row.usage.bursts))?;
                Some(visits.min(threads.unwrap_or(visits)))
            }
            _ => row.detail.gauges.targets,
        };
        let is_of_many =
            |row: &&Row| of == Population::Processes && source::has_inner_id(&row.source);
        let wide = || visits().filter(|row| breadth_of(row) >= Some(FEWEST));
        let main = wide().find(|row| !is_of_many(row)).or_else(|| wide().next())?;
        let (breadth, usage) = (breadth_of(main)?, &main.usage);
        let most_visits = visits().map(|row| row.usage.queries).max()?.div_ceil(breadth);
        let rounds = match listings.unwrap_or(0).max(usage.bursts) {
            counted @ 2.. if listings.is_some() || usage.steady_period_ns().is_some() => {
                counted.min(most_visits)
            }
            1 if listings.is_some() => 1,
            _ => usage.queries.div_ceil(breadth),
        }
        .max(1);
        let is_file = |row: &&Row| {
            row.usage.calls.stat == 0
                && row.usage.queries >= (breadth / 2).saturating_mul(rounds.div_ceil(3))
        };
        Some(Self {
            of,
            breadth,
            files: (visits().filter(is_file).count() as u64).max(1),
            rounds,
            threads: visits()
                .find(|row| {
                    of == Population::Processes
                        && row.usage.calls.open != 0
                        && row.source.raw().contains("<tid>/")
                })
                .map(|row| row.usage.queries / rounds)
                .filter(|&threads| threads >= 2 * breadth),
            // The members of a group each have their own.
            period_ns: visits().filter(|row| !row.who.is_by_name()).find_map(|row| {
                row.usage.steady_period_ns().filter(|_| rounds * 3 / 4 <= row.usage.bursts)
            }),
            rows,
        })
    }

    /// How many of them it asks for the row's file. `None` if they are too few to narrow down.
    pub fn breadth_of(&self, row: &Row) -> Option<u64> {
        let is_by_target = !matches!(self.of, Population::Threads | Population::Descriptors);
        let targets = row.detail.gauges.targets.filter(|_| is_by_target);
        Some(targets.unwrap_or(self.breadth)).filter(|&breadth| breadth >= FEWEST)
    }

    /// How often a round asks each one for the row's file.
    pub fn repeats(&self, row: &Row) -> f64 {
        row.usage.queries as f64 / self.rounds as f64 / self.breadth as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::sample;

    fn patterns(rows: &[Row]) -> Vec<String> {
        let describe = |pattern: Pattern| match pattern {
            Pattern::Scan(Scan { of, breadth, files, rounds, period_ns, rows, .. }) => {
                format!(
                    "{files} of {breadth} {of:?}, {rounds} times, {period_ns:?}, {} rows",
                    rows.len()
                )
            }
            Pattern::Burst { queries, .. } => format!("burst of {queries}"),
            Pattern::TinyReads(_) => "tiny".into(),
            Pattern::AlwaysFails(_) => "fails".into(),
        };
        of(&rows.iter().collect::<Vec<_>>()).into_iter().map(describe).collect()
    }

    #[test]
    fn the_rows_of_a_scan_are_one_pattern() {
        let mut rows = sample::scan("agent", &["stat", "status", "task/<tid>/io"], 300);
        rows.push(sample::row("agent", "/proc/uptime", 10, 900));
        assert_eq!(patterns(&rows), ["3 of 300 Processes, 10 times, Some(200000000), 4 rows"]);
        assert!(patterns(&sample::scan("agent", &["stat"], FEWEST - 1)).is_empty());
    }

    #[test]
    fn threads_are_scanned_only_if_they_are_listed() {
        let rows = [("task/<tid>/stat", 4000), ("task", 20)].map(|(file, queries)| {
            sample::row("jvm", &format!("/proc/<pid>/{file}"), queries, 900)
        });
        assert_eq!(patterns(&rows), ["1 of 200 Threads, 20 times, None, 2 rows"]);
        assert!(patterns(&rows[..1]).is_empty());
        let mut of_few = rows;
        of_few[0].detail.gauges.threads = Some(2);
        assert!(patterns(&of_few).is_empty());
    }

    #[test]
    fn the_clocks_of_its_own_threads_are_no_scan_of_processes() {
        let mut rows = sample::scan("jvm", &["stat"], 200);
        rows[0].source = "clock_gettime(thread)".into();
        assert!(patterns(&rows[..1]).is_empty());
    }

    #[test]
    fn bursts_tiny_reads_and_failures_are_told_apart() {
        let with = |change: fn(&mut Usage)| {
            let mut row = sample::row("app", "/proc/<pid>/net/dev", 1000, 900);
            (row.usage.bursts, row.usage.bytes_read) = (1000, 900_000);
            change(&mut row.usage);
            patterns(&[row])
        };
        assert!(with(|_| ()).is_empty());
        assert_eq!(with(|usage| usage.bursts = 2), ["burst of 500"]);
        assert_eq!(with(|usage| usage.calls.read = 900_000), ["tiny"]);
        assert_eq!(with(|usage| (usage.errors, usage.bytes_read) = (1000, 0)), ["fails"]);
        assert!(with(|usage| (usage.errors, usage.bytes_read) = (999, 0)).is_empty());
    }
}
