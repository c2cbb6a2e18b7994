//! Loads the programs for each kind of hook, which needs privileges.

use std::{
    collections::HashMap,
    ffi::CString,
    os::fd::{AsFd, OwnedFd},
    rc::Rc,
};

use anyhow::{Result, ensure};
use tracer_ebpf::hook::Tracepoint;

use super::{
    functions,
    functions::Function,
    hook_set::{AttachTarget, Hook, HookSet, describe_failure},
    inspect::Kernel,
    kprobes::{Addresses, Sites},
    linked::{Linked, MapDescriptors},
    perf_events::PerfEvent,
    sys::{self, KprobeKind, ProgramKind},
    tracepoints,
};
use crate::{os::parallel, recording::Engine};

const KPROBE_MULTI: &str = "kprobe.multi";

/// How many calls can be in flight, on a kernel that has a pool of return hooks. A large pool is slow
/// to create, and the general hooks are attached again and again.
const MAX_SPECIFIC_CALLS: usize = 16_384;
const MAX_GENERAL_CALLS: usize = 2048;

/// An engine's hooks on calls.
#[derive(Default)]
pub struct CallHooks {
    /// On the functions that only queries reach, or else on all syscalls.
    pub specific: HookSet,
    /// On the functions that every file reaches.
    pub general: HookSet,
}

/// A program to load, and its hook.
struct Request {
    program: String,
    kind: ProgramKind,
    target: AttachTarget,
    hook: String,
}

pub struct Programs {
    pub kernel: Kernel,
    maps: MapDescriptors,
    /// It is large, and is created again if it is needed after [`Self::release_object`].
    linked: Option<Linked>,
    loaded: HashMap<(String, ProgramKind), Rc<OwnedFd>>,
    addresses: Option<Addresses>,
}

impl Programs {
    pub fn new(maps: MapDescriptors, kernel: Kernel) -> Self {
        Self { kernel, maps, linked: None, loaded: HashMap::new(), addresses: None }
    }

    pub fn release_object(&mut self) {
        self.linked = None;
    }

    /// On every core, since verification is most of tracer's start.
    fn load_hooks(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Hook>> {
        let requests: Vec<_> = requests.into_iter().collect();
        let get_key = |request: &Request| (request.program.clone(), request.kind);
        let mut new: Vec<_> =
            requests.iter().filter(|it| !self.loaded.contains_key(&get_key(it))).collect();
        new.dedup_by_key(|request| get_key(request));
        if !new.is_empty() {
            let linked = match &mut self.linked {
                Some(linked) => linked,
                released => released.insert(Linked::new(&self.maps, &self.kernel)?),
            };
            let load = |Request { program: name, kind, hook, .. }: &&Request| {
                let program = linked
                    .load(name, *kind)
                    .map_err(|cause| describe_failure("load", hook, cause))?;
                let count = sys::verified_instructions(program.as_fd())?;
                log::debug!("{hook}: verified {count} instructions of {name}");
                Ok(program)
            };
            let programs =
                parallel::map_runs(&new, |run| run.iter().map(load).collect::<Result<Vec<_>>>())?;
            self.loaded.extend(
                new.into_iter().map(get_key).zip(programs.into_iter().flatten().map(Rc::new)),
            );
        }
        let make_hook = |request: Request| Hook {
            program: Rc::clone(&self.loaded[&get_key(&request)]),
            target: request.target,
            name: request.hook,
        };
        Ok(requests.into_iter().map(make_hook).collect())
    }

    fn load_set(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<HookSet> {
        self.load_hooks(requests).map(HookSet::new)
    }

    /// The program that the loader runs itself.
    pub fn load_maintenance(&mut self) -> Result<Rc<OwnedFd>> {
        let request = Request::new(
            "maintenance",
            ProgramKind::RawTracepoint,
            AttachTarget::Bound,
            "maintenance",
        );
        Ok(self.load_hooks([request])?.remove(0).program)
    }

    /// The tp_btf program of each tracepoint, which has its name.
    pub fn load_tp_btf(&mut self, tracepoints: &[Tracepoint]) -> Result<HookSet> {
        let make_request = |&it: &Tracepoint| {
            let (name, id) = (tracepoints::name(it), self.kernel.id(&tracepoints::type_name(it))?);
            Ok(Request::new(name, ProgramKind::TpBtf(id), AttachTarget::Bound, name))
        };
        self.load_set(tracepoints.iter().map(make_request).collect::<Result<Vec<_>>>()?)
    }

    /// The one `program` for all `tracepoints`, as a kprobe on the functions that call their probes.
    pub fn load_tracepoint_kprobe(
        &mut self,
        program: &str,
        tracepoints: &[Tracepoint],
    ) -> Result<HookSet> {
        self.check_kprobe_multi()?;
        let get_function =
            |&it: &Tracepoint| (format!("__traceiter_{}", tracepoints::name(it)), it as u8);
        let sites = Sites::by_name(&tracepoints.iter().map(get_function).collect::<Vec<_>>())?;
        let kprobe =
            self.load_hooks([Request::kprobe(program, KprobeKind::Entry, sites)])?.remove(0);
        let make_switch = |name: &str| {
            let target = AttachTarget::RawTracepoint(CString::new(name)?);
            Ok(Request::new("do_nothing", ProgramKind::RawTracepoint, target, name))
        };
        let names = tracepoints.iter().flat_map(|&tracepoint| [tracepoints::name(tracepoint); 2]);
        HookSet::with_kprobe(
            self.load_hooks(names.map(make_switch).collect::<Result<Vec<_>>>()?)?,
            kprobe,
        )
    }

    pub fn load_fentry(&mut self, program: &str, function: &str) -> Result<HookSet> {
        let kind = ProgramKind::Fentry(self.kernel.id(function)?);
        self.load_set([Request::new(program, kind, AttachTarget::Bound, function)])
    }

    /// `engine` is `fentry` or `kprobe`.
    pub fn load_function_hooks(&mut self, engine: Engine) -> Result<CallHooks> {
        if engine == Engine::Kprobe {
            self.check_kprobe_multi()?;
        }
        let functions = functions::find_present(engine, |name| self.kernel.has_function(name))?;
        let (general, specific): (Vec<_>, Vec<_>) =
            functions.into_iter().partition(|it| it.kind.is_general());
        let mut load = |functions: &[&Function], max_calls| {
            let requests = match engine {
                Engine::Kprobe => self.request_kprobes(functions, max_calls)?,
                _ => self.request_fentries(functions)?,
            };
            self.load_set(requests)
        };
        Ok(CallHooks {
            specific: load(&specific, MAX_SPECIFIC_CALLS)?,
            general: load(&general, MAX_GENERAL_CALLS)?,
        })
    }

    fn check_kprobe_multi(&self) -> Result<()> {
        ensure!(self.kernel.has_kprobe_multi, "this kernel has no {KPROBE_MULTI} (CONFIG_FPROBE)");
        Ok(())
    }

    fn request_fentries(&self, functions: &[&Function]) -> Result<Vec<Request>> {
        let mut requests = Vec::new();
        for function in functions {
            let ((prefix, suffix), id) =
                (function.kind.program_suffix(), self.kernel.id(&function.name)?);
            for (side, kind) in
                [("exit", ProgramKind::Fexit(id)), ("enter", ProgramKind::Fentry(id))]
            {
                let program = format!("{side}_{prefix}{suffix}");
                requests.push(Request::new(&program, kind, AttachTarget::Bound, &function.name));
            }
        }
        Ok(requests)
    }

    fn request_kprobes(
        &mut self,
        functions: &[&Function],
        max_calls: usize,
    ) -> Result<Vec<Request>> {
        if self.kernel.has_pool_of_return_hooks && self.addresses.is_none() {
            self.addresses = Some(Addresses::read()?);
        }
        let functions: Vec<_> = functions.iter().map(|it| (&*it.name, it.kind.cookie())).collect();
        let make_request = |&(program, kind): &(&str, KprobeKind)| {
            let call_count = if kind == KprobeKind::Entry { 0 } else { max_calls };
            let sites = match &self.addresses {
                Some(addresses) => addresses.get_sites(&functions, call_count)?,
                None => Sites::by_name(&functions)?,
            };
            Ok(Request::kprobe(program, kind, sites))
        };
        let programs: &[_] = match self.kernel.session_function_id {
            Some(_) => &[("enter_by_kprobe", KprobeKind::Session)],
            None => {
                &[("exit_by_kprobe", KprobeKind::Return), ("enter_by_kprobe", KprobeKind::Entry)]
            }
        };
        programs.iter().map(make_request).collect()
    }

    pub fn load_perf_tracepoints(&mut self) -> Result<HookSet> {
        self.load_set(["sys_exit", "sys_enter"].map(|name| {
            let target = AttachTarget::Perf(PerfEvent::Syscalls(name));
            Request::new(&format!("{name}_by_perf"), ProgramKind::PerfTracepoint, target, name)
        }))
    }

    /// The timer that samples the kernel's stack, on each CPU.
    pub fn load_stack_timers(&mut self) -> Result<HookSet> {
        /// It does not divide the tick rate, so it does not keep sampling the same work.
        const HERTZ: u64 = 499;
        let make_request = |cpu| {
            let target = AttachTarget::Perf(PerfEvent::Clock { cpu, hertz: HERTZ });
            Request::new("sample_kernel_stack", ProgramKind::PerfSample, target, "the CPU clock")
        };
        self.load_set(
            aya::util::online_cpus().map_err(|(_, error)| error)?.into_iter().map(make_request),
        )
    }
}

impl Request {
    fn new(program: &str, kind: ProgramKind, target: AttachTarget, hook: &str) -> Self {
        Self { program: program.into(), kind, target, hook: hook.into() }
    }

    fn kprobe(program: &str, kind: KprobeKind, sites: Sites) -> Self {
        Self::new(
            program,
            ProgramKind::Kprobe(kind),
            AttachTarget::Kprobes(sites, kind),
            KPROBE_MULTI,
        )
    }
}
