//! Loaded programs that are attached and detached together. That needs no privileges.

use std::{
    ffi::CString,
    io,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
};

use anyhow::{Result, anyhow, bail};

use super::{
    kprobes::Sites,
    perf_events::PerfEvent,
    sys::{self, KprobeKind, Targets},
};

pub enum AttachTarget {
    /// The hook that the program was loaded for.
    Bound,
    RawTracepoint(CString),
    Kprobes(Sites, KprobeKind),
    Perf(PerfEvent),
}

pub struct Hook {
    pub program: Rc<OwnedFd>,
    pub target: AttachTarget,
    /// For error messages.
    pub name: String,
}

impl Hook {
    /// Returns the link. Closing it, or tracer's death, removes the hook.
    fn attach(&mut self) -> Result<OwnedFd> {
        let program = self.program.as_fd();
        let link = match &self.target {
            AttachTarget::Bound => sys::attach(program, None),
            AttachTarget::RawTracepoint(name) => sys::attach(program, Some(name)),
            AttachTarget::Kprobes(Sites { targets, cookies }, kind) => {
                sys::attach_kprobe_multi(program, targets, cookies, *kind)
            }
            AttachTarget::Perf(event) => match event.open() {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    bail!("perf events need root here (see the kernel.perf_event_paranoid sysctl)")
                }
                event => event.and_then(|event| sys::attach_to_perf_event(program, event.as_fd())),
            },
        };
        let link = link.map_err(|cause| describe_failure("attach", &self.name, cause))?;
        // To attach by name, the kernel searches all its symbols. The next time need not.
        if let AttachTarget::Kprobes(sites @ Sites { targets: Targets::Names(_), .. }, _) =
            &mut self.target
            && let Ok((addresses, cookies)) = sys::get_kprobe_sites(link.as_fd())
            && addresses.first().is_some_and(|&address| address != 0)
        {
            *sites = Sites { targets: Targets::Addresses(addresses), cookies };
        }
        Ok(link)
    }
}

pub fn describe_failure(action: &str, hook: &str, cause: io::Error) -> anyhow::Error {
    anyhow!("the kernel refused to {action} a program for {hook}: {cause}")
}

#[derive(Default)]
pub struct HookSet {
    /// Return hooks come first, so that no entry is left unpaired.
    hooks: Vec<Hook>,
    /// One for each hook, or none while they are detached.
    links: Vec<OwnedFd>,
    /// The missed returns of the links that have been closed.
    earlier_missed_count: u64,
    /// It stays attached, and runs only while `hooks` are: see [`Self::with_kprobe`].
    kprobe: Option<Box<HookSet>>,
}

impl HookSet {
    pub fn new(hooks: Vec<Hook>) -> Self {
        Self { hooks, ..Self::default() }
    }

    /// For tracepoints whose work is done by `kprobe`, which is slow to attach. `switches` are empty
    /// programs, which make the tracepoints call it.
    pub fn with_kprobe(switches: Vec<Hook>, kprobe: Hook) -> Result<Self> {
        let kprobe = Some(Box::new(Self::new(vec![kprobe]).into_attached()?));
        Ok(Self { kprobe, ..Self::new(switches) })
    }

    pub fn into_attached(mut self) -> Result<Self> {
        self.set_attached(true).map(|()| self)
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty()
    }

    pub fn is_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn set_attached(&mut self, is_attached: bool) -> Result<()> {
        if !is_attached {
            self.earlier_missed_count = self.count_missed_returns()?;
            // Removing a tracepoint's first probe before its second would wait for a grace period.
            self.links.drain(..).rev().for_each(drop);
        } else if !self.is_attached() {
            self.links = self.hooks.iter_mut().map(Hook::attach).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// How often a kprobe found no free return hook.
    fn count_missed_returns(&self) -> io::Result<u64> {
        let links = self.hooks.iter().zip(&self.links);
        let mut kprobes =
            links.filter(|(hook, _)| matches!(hook.target, AttachTarget::Kprobes(..)));
        kprobes.try_fold(self.earlier_missed_count, |total, (_, link)| {
            Ok(total + sys::missed_returns(link.as_fd())?)
        })
    }

    /// How often the kernel did not run a program of `sets` when it should have.
    pub fn count_skipped_runs(sets: &[&Self]) -> io::Result<u64> {
        let sets = sets.iter().map(|&set| set.kprobe.as_deref().unwrap_or(set));
        let mut programs: Vec<_> =
            sets.clone().flat_map(|set| &set.hooks).map(|it| &it.program).collect();
        // The general and the specific kprobes share their programs.
        programs.sort_by_key(|program| Rc::as_ptr(program));
        programs.dedup_by_key(|program| Rc::as_ptr(program));
        let skipped = programs.into_iter().map(|program| sys::skipped_runs(program.as_fd()));
        skipped.chain(sets.map(Self::count_missed_returns)).sum()
    }
}
