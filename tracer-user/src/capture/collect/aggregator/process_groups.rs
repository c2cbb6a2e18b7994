//! Folds short-lived processes that are alike into one account.

use foldhash::HashMap;
use tracer_ebpf::slot::ProcessKey;

use super::process_stats::ProcessStats;
use crate::recording::{Name, Origin};

/// This many of one name fold if they have one parent...
const SIBLINGS: usize = 8;
/// ...and this many if their parents only share a name.
const COUSINS: usize = 32;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FoldKey {
    comm: Name,
    parent_comm: Option<Name>,
    /// `None` for cousins.
    parent: Option<ProcessKey>,
    origin: Origin,
}

#[derive(Default)]
pub struct ProcessGroups {
    /// Too few to fold, so they keep their own accounts.
    apart: HashMap<FoldKey, Vec<ProcessKey>>,
    pub folded: HashMap<FoldKey, ProcessStats>,
}

impl ProcessGroups {
    /// Takes note of a short-lived process that has ended. Those that fold leave `processes`, and the
    /// result is how many rows that saves.
    pub fn admit(
        &mut self,
        process: ProcessKey,
        processes: &mut HashMap<ProcessKey, ProcessStats>,
    ) -> usize {
        let Some(ProcessStats { who, parent, .. }) = processes.get(&process) else { return 0 };
        let key = |parent| FoldKey {
            comm: who.comm.clone(),
            parent_comm: who.parent_comm.clone(),
            parent,
            origin: Origin { inner_pid: None, ..who.origin.clone() },
        };
        let groups = [(key(Some(*parent)), SIBLINGS), (key(None), COUSINS)];
        for (key, _) in &groups {
            if let Some(folded) = self.folded.get_mut(key) {
                return processes.remove(&process).map_or(0, |stats| folded.absorb(stats));
            }
        }
        for (key, enough) in groups {
            let members = self.apart.entry(key.clone()).or_default();
            // Members may have folded with another family.
            members.retain(|member| processes.contains_key(member));
            members.push(process);
            if members.len() >= enough {
                let members = std::mem::take(members);
                return self
                    .fold(key, members.iter().filter_map(|member| processes.remove(member)));
            }
        }
        0
    }

    fn fold(&mut self, key: FoldKey, mut members: impl Iterator<Item = ProcessStats>) -> usize {
        let Some(mut folded) = members.next() else { return 0 };
        let saved = members.map(|stats| folded.absorb(stats)).sum();
        (folded.who.pid, folded.who.origin.inner_pid) = (None, None);
        folded.who.parent_pid = key.parent.and(folded.who.parent_pid);
        self.folded.insert(key, folded);
        saved
    }
}
