use super::*;
use crate::recording::{Callers, Run, Slice, sample};

const SECOND: u64 = 1_000_000_000;

fn of(rows: &[(&str, u64, u64)]) -> Recording {
    let row = |&(source, queries, ns): &(&str, u64, u64)| sample::row("app", source, queries, ns);
    Recording::of_run(
        Run { covers_whole_command: true, ..sample::run() },
        rows.iter().map(row).collect(),
    )
}

/// Ten seconds and a little of a program that makes `queries` in each period, from `phase_ns` on.
fn poller(queries: u64, period_ns: u64, phase_ns: u64) -> Recording {
    let duration_ns = 10 * SECOND + SECOND / 100;
    let bursts: Vec<_> = (phase_ns..duration_ns).step_by(period_ns as usize).collect();
    let mut row = sample::row("app", "times", queries * bursts.len() as u64, 10_000);
    row.timeline = Default::default();
    bursts.iter().for_each(|at| {
        row.timeline.add(Slice { interval: (at / SECOND) as u32, queries, ..Slice::default() })
    });
    let interval_ends_ns = (1..=10).map(|end| end * SECOND).chain([duration_ns]).collect();
    Recording::of_run(Run { duration_ns, interval_ends_ns, ..sample::run() }, vec![row])
}

/// Two seconds of a loop that never sleeps, and gets `share` of a CPU.
fn saturated(each_ns: u64, share: f64) -> Recording {
    let mut row = sample::row("app", "times", (2e9 * share) as u64 / (each_ns + 700), each_ns);
    let cpu_ns = row.usage.cpu_ns();
    row.usage.callers = Some(Callers {
        saturated_ns: cpu_ns,
        other_ns: 0,
        starved_ns: (cpu_ns as f64 * (1.0 / share - 1.0)) as u64,
    });
    Recording::of_run(sample::run(), vec![row])
}

fn fails(before: &Recording, after: &Recording) -> bool {
    Diff::between(before, after).regressions(0.2).count() != 0
}

#[test]
fn a_period_is_not_noise_wherever_the_window_cuts_it() {
    let mut random = fastrand::Rng::with_seed(11);
    let (mut false_alarms, mut misses) = (0, 0);
    for _ in 0..2000 {
        let period_ns = random.u64(SECOND / 20..4 * SECOND);
        let mut run = |queries| poller(queries, period_ns, random.u64(..period_ns));
        false_alarms += u32::from(fails(&run(3000), &run(3000)));
        misses += u32::from(!fails(&run(3000), &run(4500)));
    }
    assert!(false_alarms <= 20 && misses <= 100, "{false_alarms} false alarms, {misses} misses");
}

#[test]
fn twice_the_reads_or_half_the_period_is_twice_the_cost() {
    let before = poller(3000, 4 * SECOND, SECOND / 2);
    for after in [poller(6000, 4 * SECOND, 5 * SECOND / 2), poller(3000, 2 * SECOND, SECOND / 2)] {
        let growth = Diff::between(&before, &after).programs[0].growth;
        assert!((growth - 1.0).abs() < 0.15, "{growth}");
    }
}

#[test]
fn a_saturated_loop_is_judged_by_the_cost_of_a_query() {
    let (before, after) = (saturated(7500, 1.0), saturated(541_000, 1.0));
    assert!(Diff::between(&before, &after).programs[0].growth > 50.0);
    assert!(!fails(&after, &before), "it asks more only because each query is cheaper");
    assert!(!fails(&saturated(9500, 0.4), &before), "it only has a CPU to itself");
}

#[test]
fn the_same_queries_may_cost_more_by_chance_or_on_a_slower_machine() {
    let before = of(&[("times", 100, 30_000)]);
    assert!(!fails(&before, &of(&[("times", 100, 42_000)])));
    assert!(fails(&before, &of(&[("times", 130, 30_000)])));
    let mut after = of(&[("times", 100, 60_000)]);
    assert!(fails(&before, &after));
    after
        .runs_mut()
        .flat_map(|run| &mut run.prices)
        .for_each(|price| price.p50_ns = price.p50_ns.map(|ns| 2.0 * ns));
    assert!(!fails(&before, &after));
}

#[test]
fn queries_after_a_sleep_are_judged_beside_the_threads_other_work() {
    let sleeper = |each_ns, other_ns: u64| {
        let mut recording = of(&[("times", 100, each_ns)]);
        recording.rows[0].usage.latency_ns.record(5000, 5);
        recording.rows[0].usage.callers =
            Some(Callers { other_ns: 100 * other_ns, ..Callers::default() });
        recording
    };
    assert!(!fails(&sleeper(15_000, 20_000), &sleeper(60_000, 75_000)), "the machine was idle");
    assert!(fails(&sleeper(15_000, 20_000), &sleeper(30_000, 20_000)));
}

#[test]
fn a_longer_tail_counts_and_one_interrupt_does_not() {
    let with_tail = |slow_queries| {
        let mut recording = of(&[("times", 1000, 3000)]);
        recording.rows[0].usage.add(&sample::row("app", "times", slow_queries, 5_000_000).usage);
        recording
    };
    assert!(!fails(&with_tail(0), &with_tail(1)) && fails(&with_tail(0), &with_tail(10)));
}

#[test]
fn only_a_source_that_was_taken_up_is_a_move() {
    let before = of(&[("/proc/<pid>/smaps_rollup", 1000, 900_000), ("/proc/<pid>/stat", 50, 5000)]);
    let moved =
        |rows| Diff::between(&before, &of(rows)).programs[0].moved().map(|(_, to)| to.to_string());
    assert_eq!(moved(&[("/proc/<pid>/stat", 50, 5000), ("times", 1, 500)]), None);
    assert_eq!(moved(&[("/proc/<pid>/stat", 1050, 5000)]).as_deref(), Some("/proc/<pid>/stat"));
}

#[test]
fn a_new_program_fails_the_gate_unless_it_is_too_small_to_judge() {
    assert!(
        fails(&of(&[]), &of(&[("times", 4000, 900)]))
            && !fails(&of(&[]), &of(&[("times", 400, 900)]))
    );
}

#[test]
fn a_command_that_finishes_sooner_is_not_worse_for_being_as_busy() {
    let (before, mut after) = (of(&[("times", 100_000, 10_000)]), of(&[("times", 100_000, 900)]));
    after.duration_ns /= 10;
    assert_eq!(Diff::between(&before, &after).programs[0].verdict, Verdict::Better);
}

#[test]
fn a_program_that_replaces_another_in_a_command_is_compared_with_it() {
    let (before, mut after) = (
        of(&[("/proc/<pid>/net/tcp", 20, 40_000_000)]),
        of(&[("netlink(sock_diag)", 20, 10_000_000)]),
    );
    after.rows[0].who.comm = "ss".into();
    let diff = Diff::between(&before, &after);
    assert_eq!((diff.programs.len(), diff.programs[0].growth), (1, -0.75));
    assert_eq!(diff.programs[0].moved().map(|(_, to)| to.raw()), Some("netlink(sock_diag)"));
}
