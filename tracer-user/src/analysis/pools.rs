//! Judges a pool of workers as one, since each alone may cost too little to be reported.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};

use super::findings;
use crate::recording::{Origin, Processes, Recording, Who, group};

const SMALLEST_POOL: usize = 8;

/// Processes of one name and one parent.
fn pool_of(who: &Who) -> Who {
    let origin = Origin { inner_pid: None, ..who.origin.clone() };
    Who { pid: None, instance: 0, processes: Processes::Counted(0), origin, ..who.clone() }
}

/// Joins the rows of each pool's workers, apart from those that are reported by themselves.
pub fn gather(recording: &Recording) -> Cow<'_, Recording> {
    let mut members: HashMap<_, HashSet<&Who>> = HashMap::default();
    for who in recording.rows.iter().map(|row| &row.who).filter(|who| who.parent_comm.is_some()) {
        members
            .entry((&who.comm, who.parent_pid, &who.parent_comm, &who.host))
            .or_default()
            .insert(who);
    }
    members.retain(|_, workers| workers.len() >= SMALLEST_POOL);
    if members.is_empty() {
        return Cow::Borrowed(recording);
    }
    let mut pooled: HashSet<_> = members.into_values().flatten().collect();
    findings::of(recording).iter().for_each(|finding| _ = pooled.remove(finding.who));
    Cow::Owned(group::regroup(recording.clone(), |who| {
        if pooled.contains(who) { pool_of(who) } else { who.clone() }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::sample;

    #[test]
    fn a_pool_is_reported_as_one_and_a_busy_worker_keeps_its_pid() {
        let worker = |pid| {
            let mut row =
                sample::row("worker", "/proc/stat", if pid == 7 { 9000 } else { 1 }, 60_000);
            (row.who.pid, row.who.parent_pid, row.who.parent_comm) =
                (Some(pid), Some(1), Some("master".into()));
            row
        };
        let recording = Recording::of_run(sample::run(), (2..1503).map(worker).collect());
        let gathered = gather(&recording);
        let found: Vec<_> = findings::of(&gathered)
            .iter()
            .map(|it| (it.who.pid, it.who.processes.count()))
            .collect();
        assert_eq!(found, [(Some(7), Some(1)), (None, Some(1500))]);
    }
}
