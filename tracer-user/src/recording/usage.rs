//! What a row counts.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use strum::VariantArray;
use tracer_ebpf::slot::Operation;

use super::{Distribution, distribution::null_if_empty};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByOperation<T> {
    pub open: T,
    pub read: T,
    pub close: T,
    pub getdents: T,
    pub readlink: T,
    #[serde(default)]
    pub stat: T,
    /// With the sends of netlink requests, whose receives are reads.
    #[serde(default)]
    pub write: T,
    /// Calls that need no file, such as getrusage.
    pub call: T,
}

impl<T: Copy> ByOperation<T> {
    pub fn named(&self) -> [(&'static str, T); 8] {
        let Self { open, read, close, getdents, readlink, stat, write, call } = *self;
        [
            ("open", open),
            ("read", read),
            ("getdents", getdents),
            ("readlink", readlink),
            ("stat", stat),
            ("write", write),
            ("close", close),
            ("call", call),
        ]
    }
}

impl ByOperation<u64> {
    pub fn total(&self) -> u64 {
        self.named().iter().fold(0, |total, (_, value)| total.saturating_add(*value))
    }
}

macro_rules! field {
    ($operation:expr, $($borrowed:tt)+) => {
        match $operation {
            Operation::Open => $($borrowed)+.open,
            Operation::Read => $($borrowed)+.read,
            Operation::Close => $($borrowed)+.close,
            Operation::Getdents => $($borrowed)+.getdents,
            Operation::Readlink => $($borrowed)+.readlink,
            Operation::Stat => $($borrowed)+.stat,
            Operation::Write => $($borrowed)+.write,
            Operation::Call => $($borrowed)+.call,
        }
    };
}

impl<T> Index<Operation> for ByOperation<T> {
    type Output = T;

    fn index(&self, operation: Operation) -> &T {
        field!(operation, &self)
    }
}

impl<T> IndexMut<Operation> for ByOperation<T> {
    fn index_mut(&mut self, operation: Operation) -> &mut T {
        field!(operation, &mut self)
    }
}

macro_rules! usage {
    ($($(#[$doc:meta])* $total:ident,)+) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize)]
        pub struct Usage {
            $($(#[$doc])* pub $total: u64,)+
            /// Only in recordings that combined fentry hooks and kprobes: the calls that kprobes timed.
            #[serde(skip_serializing_if = "is_zero")]
            pub kprobe_calls: u64,
            pub calls: ByOperation<u64>,
            /// The time in all calls, those outside any query included.
            pub time_ns: ByOperation<u64>,
            /// An estimate of the further CPU time that its calls would have taken in the same stretch,
            /// had the probes not slowed the caller.
            pub displaced_ns: u64,
            /// `None` in version 1.
            pub callers: Option<Callers>,
            /// This row's part of all the CPU time of its process, whose rows add up to the whole.
            pub process_cpu_ns: Option<u64>,
            pub latency_ns: Distribution,
            /// Of the queries that were measured.
            #[serde(with = "null_if_empty")]
            pub kernel_bytes: Distribution,
            /// Of all queries together, if none was measured.
            pub estimated_kernel_bytes: Option<u64>,
        }

        impl Usage {
            pub fn add(&mut self, other: &Self) {
                let Self { $($total,)+ kprobe_calls, calls, time_ns, displaced_ns, callers, process_cpu_ns, latency_ns, kernel_bytes, estimated_kernel_bytes } = other;
                // Such a sum must cover every query, so only a part with no queries may lack it.
                let whole_sum = |ours: Option<u64>, theirs: Option<u64>| match (ours, theirs) {
                    (Some(ours), Some(theirs)) => Some(ours.saturating_add(theirs)),
                    (ours, None) => ours.filter(|_| other.queries == 0),
                    (None, theirs) => theirs.filter(|_| self.queries == 0),
                };
                (self.estimated_kernel_bytes, self.process_cpu_ns) = (
                    whole_sum(self.estimated_kernel_bytes, *estimated_kernel_bytes),
                    whole_sum(self.process_cpu_ns, *process_cpu_ns),
                );
                $(increase(&mut self.$total, *$total);)+
                increase(&mut self.kprobe_calls, *kprobe_calls);
                increase(&mut self.displaced_ns, *displaced_ns);
                if let Some(theirs) = callers {
                    let ours = self.callers.get_or_insert_default();
                    increase(&mut ours.saturated_ns, theirs.saturated_ns);
                    increase(&mut ours.other_ns, theirs.other_ns);
                    increase(&mut ours.starved_ns, theirs.starved_ns);
                }
                for &operation in Operation::VARIANTS {
                    increase(&mut self.calls[operation], calls[operation]);
                    increase(&mut self.time_ns[operation], time_ns[operation]);
                }
                self.latency_ns.add(latency_ns);
                self.kernel_bytes.add(kernel_bytes);
            }

            /// Applies `count` to each of its counts and `time` to each of its times, but for the histograms and its process's.
            pub(super) fn scale(&mut self, count: impl Fn(&mut u64), time: impl Fn(&mut u64)) {
                let Self { $($total,)+ kprobe_calls, calls, time_ns, displaced_ns, callers, process_cpu_ns: _, latency_ns: _, kernel_bytes: _, estimated_kernel_bytes } = self;
                [$($total,)+ kprobe_calls].into_iter().chain(estimated_kernel_bytes).for_each(&count);
                let of_callers = callers.iter_mut().flat_map(|it| [&mut it.saturated_ns, &mut it.starved_ns, &mut it.other_ns]);
                of_callers.chain([displaced_ns]).for_each(&time);
                for &operation in Operation::VARIANTS {
                    count(&mut calls[operation]);
                    time(&mut time_ns[operation]);
                }
            }
        }
    };
}

tracer_ebpf::with_totals!(usage);

/// What the threads that made the calls were doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Callers {
    /// The CPU time of the calls of threads that never slept, which ask as often as the machine lets them.
    pub saturated_ns: u64,
    /// An estimate of the further time that those would have taken, had they never waited for a CPU.
    pub starved_ns: u64,
    /// The threads' CPU time outside any traced call, shared out by the time in the calls.
    pub other_ns: u64,
}

/// The kernel bytes of one query, on average.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    pub bytes: f64,
    pub is_estimate: bool,
}

/// Counts come from files too, and a wrong sum is better at its ceiling than wrapped.
pub(super) fn increase(total: &mut u64, by: u64) {
    *total = total.saturating_add(by);
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Usage {
    /// Whether sampling has made its times and its latency histogram estimates.
    pub fn has_estimated_times(&self) -> bool {
        self.untimed_calls != 0 || self.estimated_calls != 0
    }

    /// Whether sampling has made its number of queries an estimate.
    pub fn has_estimated_queries(&self) -> bool {
        self.estimated_queries != 0
    }

    /// An estimate of the calls in a period `factor` times as long. `rounding` is a random number in
    /// `0.0..1.0`, which keeps the rounded counts unbiased.
    pub fn extrapolate(&self, factor: f64, rounding: f64) -> Self {
        let scale_count = |count: u64| (count as f64 * factor + rounding) as u64;
        let mut estimate = Self {
            queries: scale_count(self.queries),
            errors: scale_count(self.errors),
            latency_ns: self.latency_ns.resample(scale_count),
            ..Self::default()
        };
        for &operation in Operation::VARIANTS {
            estimate.calls[operation] = scale_count(self.calls[operation]);
        }
        (estimate.estimated_calls, estimate.estimated_queries) =
            (estimate.calls.total(), estimate.queries);
        let ratio = estimate.calls.total() as f64 / self.calls.total().max(1) as f64;
        let scale_sum = |sum: u64| (sum as f64 * ratio) as u64;
        (estimate.bytes_read, estimate.off_cpu_ns) =
            (scale_sum(self.bytes_read), scale_sum(self.off_cpu_ns));
        for &operation in Operation::VARIANTS {
            estimate.time_ns[operation] = scale_sum(self.time_ns[operation]);
        }
        estimate
    }

    pub fn memory(&self) -> Option<Memory> {
        let measured = self.kernel_bytes.mean().map(|bytes| Memory { bytes, is_estimate: false });
        let each =
            |total| Memory { bytes: total as f64 / self.queries.max(1) as f64, is_estimate: true };
        measured.or(self.estimated_kernel_bytes.map(each))
    }

    /// What a count or a time of these calls would have come to in the same stretch, untraced.
    pub fn untraced(&self, figure: u64) -> f64 {
        figure as f64 * (1.0 + self.displaced_ns as f64 / self.cpu_ns().max(1) as f64)
    }

    /// From one burst to the next, if most of them keep to that. The first two have nothing to keep to.
    pub fn steady_period_ns(&self) -> Option<u64> {
        (self.periods >= self.bursts.saturating_sub(2).div_ceil(2))
            .then(|| self.period_ns.checked_div(self.periods))?
    }

    pub fn off_cpu_share(&self) -> f64 {
        self.off_cpu_ns as f64 / self.time_ns.total().max(1) as f64
    }

    /// What ranks rows: waiting is not a cost.
    pub fn cpu_ns(&self) -> u64 {
        self.time_ns.total().saturating_sub(self.off_cpu_ns)
    }
}

impl<'a> std::iter::Sum<&'a Usage> for Usage {
    fn sum<I: Iterator<Item = &'a Usage>>(usages: I) -> Self {
        let mut total = Self::default();
        usages.for_each(|usage| total.add(usage));
        total
    }
}
