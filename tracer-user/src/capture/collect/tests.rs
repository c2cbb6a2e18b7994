use super::*;
use crate::{
    capture::{
        probes::{Skips, maps::fake::Kernel},
        stacks::Symbols,
    },
    recording::{Row, Timeline},
};

fn drain(collector: &mut Collector, kernel: &mut Kernel, second: u64) {
    collector.drain(&mut kernel.maps, Duration::from_secs(second), Vec::new()).unwrap();
}

fn rows(collector: &Collector) -> Vec<Row> {
    let mut rows = collector.aggregator.rows(&mut Symbols::default(), Timeline::clone, None);
    rows.sort_by_key(|row| row.who.pid);
    rows
}

fn queries(collector: &Collector) -> Vec<(Option<u32>, u64)> {
    rows(collector).iter().map(|row| (row.who.pid, row.usage.queries)).collect()
}

#[test]
fn a_call_that_ends_after_its_process_is_counted_and_not_for_the_slots_next_user() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.handle(2, 70);
    kernel.query(2, 500, false);
    kernel.exit(70);
    drain(&mut collector, &mut kernel, 1);
    assert!(!kernel.is_free(2), "a program may still be writing to it");
    kernel.query(2, 500, false);
    drain(&mut collector, &mut kernel, 2);
    assert!(kernel.is_free(2));
    kernel.handle(2, 80);
    kernel.query(2, 500, false);
    drain(&mut collector, &mut kernel, 3);
    assert_eq!(queries(&collector), [(Some(70), 2), (Some(80), 1)]);
}

#[test]
fn a_pass_left_open_at_an_exit_is_in_its_own_histogram_and_not_in_the_next_users() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.handle(2, 70);
    kernel.leave_sequence_open(2, 9000);
    kernel.exit(70);
    (1..=2).for_each(|second| drain(&mut collector, &mut kernel, second));
    kernel.handle(2, 80);
    kernel.query(2, 500, false);
    drain(&mut collector, &mut kernel, 3);
    let timed: Vec<_> = rows(&collector).iter().map(|row| row.usage.latency_ns.count()).collect();
    assert_eq!((queries(&collector), timed), (vec![(Some(70), 1), (Some(80), 1)], vec![1, 1]));
}

#[test]
fn a_quiet_slot_is_taken_back_after_a_minute_or_soon_if_slots_are_short() {
    let freed_at = |slots| {
        let (mut kernel, mut collector) = (Kernel::with_slots(slots), Collector::default());
        (2..4).for_each(|index| kernel.handle(index, index));
        (1..100).find(|&second| {
            drain(&mut collector, &mut kernel, second);
            kernel.is_free(2)
        })
    };
    assert_eq!((freed_at(8), freed_at(4)), (Some(64), Some(7)));
}

#[test]
fn the_calibrations_calls_are_not_counted() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.handle(2, 70);
    [1, 2].into_iter().for_each(|index| kernel.query(index, 500, false));
    drain(&mut collector, &mut kernel, 1);
    assert_eq!(queries(&collector), [(Some(70), 1)]);
}

#[test]
fn calls_with_no_slot_are_counted_and_declared() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.query(0, 500, false);
    drain(&mut collector, &mut kernel, 1);
    assert_eq!(queries(&collector), [(None, 1)]);
    assert_eq!(collector.get_losses(&kernel.maps).1.of(Approximation::SpilledCall), 1);
}

#[test]
fn after_a_skipped_program_interrupted_calls_keep_their_count_and_lose_their_time() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.handle(2, 70);
    kernel.query(2, 1000, false);
    kernel.query(2, 3000, true);
    collector.skips.record(Skips { of_calls: 2, of_samples: false }, Duration::from_secs(1));
    drain(&mut collector, &mut kernel, 1);
    let (usage, (lost, approximate)) =
        (&rows(&collector)[0].usage, collector.get_losses(&kernel.maps));
    assert_eq!((usage.queries, usage.cpu_ns(), usage.latency_ns.max()), (2, 1000, None));
    assert_eq!(
        (lost.of(Loss::SkippedProgram), approximate.of(Approximation::MissingFromHistogram)),
        (2, 2)
    );
}

#[test]
fn unused_octaves_are_taken_back_when_few_are_left_and_a_late_count_is_kept() {
    let (mut kernel, mut collector) = (Kernel::with_slots(8), Collector::default());
    kernel.handle(2, 70);
    (10..20).for_each(|power| kernel.query(2, 1 << power, false));
    drain(&mut collector, &mut kernel, 1);
    kernel.query(2, 1 << 19, false);
    drain(&mut collector, &mut kernel, 2);
    assert_eq!(kernel.count_bucket_groups(2), 1);
    // The first goes back to the histogram, and the second has been replaced by then.
    (1..3).for_each(|place| kernel.add_late(place));
    kernel.query(2, 1 << 11, false);
    drain(&mut collector, &mut kernel, 3);
    let counts: Vec<_> =
        rows(&collector)[0].usage.latency_ns.buckets().iter().map(|it| it.count()).collect();
    assert_eq!(counts, [2, 3, 1, 1, 1, 1, 1, 1, 1, 2]);
}
