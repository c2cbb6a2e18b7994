//! Schedules the windows in which the hooks that slow bystanders are attached.
//!
//! The allocator hooks are attached only in windows: at the start, when a row that has no figure is expected
//! to query, and at random times. The general hooks stay attached until they exceed their budget, and are
//! then attached only in windows too. Times are on the monotonic clock.

use std::{ops::Range, time::Duration};

use super::budget::BUDGET_SHARE;
use crate::recording::MemoryMode;

const FIRST_WINDOW: Duration = Duration::from_millis(500);
const RANDOM_WINDOW: Duration = Duration::from_millis(200);
const OVER_BUDGET_WINDOW: Duration = Duration::from_millis(100);
/// The share of the time that the allocator hooks may be attached after the first window.
const MEMORY_SHARE: f64 = 0.045;
/// Random windows leave this much of that time for the requested ones.
const RESERVE: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    Random,
    /// For a row that has no figure. It is no fair sample of the calls.
    Requested,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub span: Range<Duration>,
    pub kind: WindowKind,
}

/// The state while the general hooks are sampled.
struct OverBudget {
    /// When the budget has paid for the windows so far.
    paid_at: Duration,
    next_random_at: Duration,
    /// The kinds alternate, so that requests cannot starve the random windows.
    last_kind: WindowKind,
}

pub struct Scheduler {
    memory: MemoryMode,
    started_at: Duration,
    open: Option<Window>,
    /// For how long the allocator hooks were attached in the windows that have closed.
    memory_time: Duration,
    /// It keeps a poller with a steady period from always falling between the random windows.
    random_delay: Duration,
    /// In order of their starts.
    requested: Vec<Range<Duration>>,
    over_budget: Option<OverBudget>,
}

impl Scheduler {
    pub fn new(memory: MemoryMode, started_at: Duration) -> Self {
        let first =
            Window { span: started_at..started_at + FIRST_WINDOW, kind: WindowKind::Requested };
        Self {
            memory,
            started_at,
            open: (memory != MemoryMode::Off).then_some(first),
            memory_time: Duration::ZERO,
            random_delay: Duration::ZERO,
            requested: Vec::new(),
            over_budget: None,
        }
    }

    pub fn get_open_window(&self) -> Option<&Window> {
        self.open.as_ref()
    }

    pub fn is_over_budget(&self) -> bool {
        self.over_budget.is_some()
    }

    /// Whether a window of `kind` has the allocator hooks.
    pub fn measures_memory(&self, kind: WindowKind) -> bool {
        self.memory != MemoryMode::Off && (kind == WindowKind::Requested || !self.is_over_budget())
    }

    /// Replaces the times at which rows that have no figure are expected to query.
    pub fn request(&mut self, windows: impl Iterator<Item = Range<Duration>>) {
        self.requested = windows.collect();
        self.requested.sort_unstable_by_key(|window| window.start);
    }

    /// Starts to sample the general hooks, with a random window that is due at once. None may be open.
    pub fn exceed_budget(&mut self, now: Duration) {
        self.over_budget = Some(OverBudget {
            paid_at: now,
            next_random_at: now,
            last_kind: WindowKind::Requested,
        });
    }

    /// When the allocator hooks may be attached for `length` more without exceeding their share.
    fn get_affordable_time(&self, length: Duration) -> Duration {
        self.started_at
            + (self.memory_time + length).saturating_sub(FIRST_WINDOW).div_f64(MEMORY_SHARE)
    }

    pub fn get_next_window(&self) -> Window {
        let (random_at, length, earliest_request) = match &self.over_budget {
            None => (
                self.get_affordable_time(RANDOM_WINDOW + RESERVE) + self.random_delay,
                RANDOM_WINDOW,
                Duration::ZERO,
            ),
            Some(state) if state.last_kind == WindowKind::Random => {
                (state.next_random_at, OVER_BUDGET_WINDOW, state.paid_at)
            }
            Some(state) => (state.next_random_at, OVER_BUDGET_WINDOW, Duration::MAX),
        };
        let is_affordable = |span: &&Range<_>| {
            span.start >= earliest_request
                && self.get_affordable_time(span.end - span.start) <= span.end
        };
        match self.requested.iter().find(is_affordable).filter(|span| span.start < random_at) {
            Some(span) => Window { span: span.clone(), kind: WindowKind::Requested },
            None => Window { span: random_at..random_at + length, kind: WindowKind::Random },
        }
    }

    pub fn get_next_switch_time(&self) -> Option<Duration> {
        let get_time = || {
            self.open.as_ref().map_or_else(|| self.get_next_window().span.start, |it| it.span.end)
        };
        (self.memory == MemoryMode::Sampled || self.is_over_budget()).then(get_time)
    }

    /// Opens `window`, whose hooks took `switch_time` to attach. A window that opens late keeps its length.
    pub fn open_window(&mut self, window: Window, switch_time: Range<Duration>) {
        let span = switch_time.start..switch_time.end + (window.span.end - window.span.start);
        self.open = Some(Window { span, ..window });
    }

    /// Returns to exact counting if the open window, which had `hook_cost`, shows little file activity.
    /// Must precede [`Self::close_window`].
    pub fn check_recovery(&mut self, hook_cost: Duration) {
        let is_random = self.open.as_ref().is_some_and(|window| window.kind == WindowKind::Random);
        if self.is_over_budget()
            && is_random
            && hook_cost < OVER_BUDGET_WINDOW.mul_f64(BUDGET_SHARE / 2.0)
        {
            (self.over_budget, self.open) = (None, None);
        }
    }

    /// `cost` is the CPU time of the window's hooks on the busiest CPU, and of switching them.
    pub fn close_window(&mut self, now: Duration, cost: Duration) {
        let Some(window) = self.open.take() else { return };
        if self.measures_memory(window.kind) {
            self.memory_time += now - window.span.start;
        }
        self.random_delay = Duration::from_millis(fastrand::u64(..2000));
        if let Some(state) = &mut self.over_budget {
            let repayment = cost.div_f64(BUDGET_SHARE);
            // The next window comes after `repayment` on average, and no period can lock onto it.
            state.paid_at = now + repayment / 2;
            state.next_random_at = state.paid_at + repayment.mul_f64(fastrand::f64());
            state.last_kind = window.kind;
        }
        self.requested.retain(|span| span.end > now);
        self.requested.iter_mut().for_each(|span| span.start = span.start.max(now));
    }

    /// For how long the allocator hooks have been attached in all.
    pub fn get_memory_time(&self, now: Duration) -> Duration {
        let open = self.open.as_ref().filter(|window| self.measures_memory(window.kind));
        self.memory_time + open.map_or(Duration::ZERO, |window| now - window.span.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    fn request_always(now: Duration) -> Vec<Range<Duration>> {
        (0..1000).map(|index| now + ms(20 * index)..now + ms(20 * index + 40)).collect()
    }

    /// Runs 1,000 windows that each cost `cost`. Returns the end time and the number of random windows.
    fn simulate(
        scheduler: &mut Scheduler,
        max_switch_ms: u64,
        cost: Duration,
        get_requests: impl Fn(Duration) -> Vec<Range<Duration>>,
    ) -> (Duration, usize) {
        fastrand::seed(9);
        let (mut now, mut random_count) = (ms(0), 0);
        for _ in 0..2000 {
            scheduler.request(get_requests(now).into_iter());
            let due = scheduler.get_next_switch_time().unwrap().max(now);
            now = due + ms(fastrand::u64(..max_switch_ms));
            if scheduler.get_open_window().is_some() {
                scheduler.check_recovery(cost);
                scheduler.close_window(now, cost);
            } else {
                random_count += usize::from(scheduler.get_next_window().kind == WindowKind::Random);
                scheduler.open_window(scheduler.get_next_window(), due..now);
            }
        }
        (now, random_count)
    }

    #[test]
    fn the_allocator_hooks_are_attached_for_under_5_percent_of_the_time() {
        let request_never = |_| Vec::new();
        for (max_switch_ms, get_requests) in
            [(300, request_never as fn(_) -> _), (300, request_always), (2, request_always)]
        {
            let mut scheduler = Scheduler::new(MemoryMode::Sampled, ms(0));
            let (now, _) = simulate(&mut scheduler, max_switch_ms, ms(1), get_requests);
            let share = scheduler.get_memory_time(now).div_duration_f64(now);
            assert!((0.04..0.05).contains(&share), "{share}");
        }
    }

    #[test]
    fn a_requested_window_opens_on_time() {
        let mut scheduler = Scheduler::new(MemoryMode::Sampled, ms(0));
        scheduler.close_window(ms(501), ms(1));
        scheduler.request([ms(3480)..ms(3520), ms(600)..ms(900)].into_iter());
        assert_eq!(
            scheduler.get_next_switch_time(),
            Some(ms(3480)),
            "the earlier one exceeds the share"
        );
        scheduler.open_window(scheduler.get_next_window(), ms(3480)..ms(3481));
        assert_eq!(scheduler.get_next_switch_time(), Some(ms(3521)));
    }

    #[test]
    fn over_budget_the_windows_cost_about_the_budget_and_half_or_more_are_random() {
        for (get_requests, max_share) in
            [((|_| Vec::new()) as fn(_) -> _, 0.0102), (request_always, 0.0135)]
        {
            let mut scheduler = Scheduler::new(MemoryMode::Sampled, ms(0));
            scheduler.close_window(ms(0), ms(0));
            scheduler.exceed_budget(ms(0));
            let (now, random_count) = simulate(&mut scheduler, 2, ms(40), get_requests);
            let share = (1000 * ms(40)).div_duration_f64(now);
            assert!(
                (0.009..max_share).contains(&share) && random_count >= 500,
                "{share}, {random_count}"
            );
        }
    }

    #[test]
    fn a_quiet_random_window_ends_the_sampling() {
        for (cost_us, is_over_budget) in [(499, false), (500, true)] {
            let mut scheduler = Scheduler::new(MemoryMode::Off, ms(0));
            scheduler.exceed_budget(ms(3000));
            scheduler.open_window(scheduler.get_next_window(), ms(3000)..ms(3000));
            scheduler.check_recovery(Duration::from_micros(cost_us));
            assert_eq!(scheduler.is_over_budget(), is_over_budget);
        }
    }
}
