//! Finds out what the programs must know of the running kernel.

use std::{fs, os::unix::fs::MetadataExt};

use anyhow::{Context, Result, anyhow, ensure};
use foldhash::HashMap;
use strum::VariantArray;
use tracer_ebpf::{
    config::Config,
    hook::{NOT_PASSED, Tracepoint},
    layout::{ABSENT, Layout},
};

use super::{
    Settings, abi, btf,
    btf::{KernelTypes, Selection},
    functions,
    object::{CAST_FUNCTION, Cast, SESSION_FUNCTION},
    tracepoints,
};
use crate::os::taskstats::Taskstats;

/// What can be hooked.
pub struct Kernel {
    /// The ids in its BTF of the functions and the tracepoints' types that tracer knows of.
    ids: HashMap<String, u32>,
    pub has_kprobe_multi: bool,
    pub has_pool_of_return_hooks: bool,
    pub cast: Option<Cast>,
    /// `None` if the kernel has no kprobe.session.
    pub session_function_id: Option<u32>,
}

impl Kernel {
    pub fn has(&self, tracepoint: Tracepoint) -> bool {
        self.ids.contains_key(&tracepoints::type_name(tracepoint))
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.ids.contains_key(name)
    }

    pub fn id(&self, name: &str) -> Result<u32> {
        self.ids.get(name).copied().with_context(|| format!("this kernel has no {name}"))
    }
}

pub struct KernelInfo {
    pub config: Config,
    pub kernel: Kernel,
}

pub fn read_btf() -> Result<Vec<u8>> {
    fs::read(btf::PATH).with_context(|| {
        format!(
            "cannot read the kernel's BTF at {}: boot a kernel built with CONFIG_DEBUG_INFO_BTF=y or, \
             in a container, mount /sys",
            btf::PATH
        )
    })
}

pub fn kernel(settings: &Settings) -> Result<KernelInfo> {
    let btf = read_btf()?;
    let types = &KernelTypes::parse(&btf).with_context(|| format!("cannot use {}", btf::PATH))?;
    let tracepoints = Tracepoint::VARIANTS.iter().copied().map(tracepoints::type_name);
    let names: Vec<_> = tracepoints
        .chain(functions::names())
        .chain([CAST_FUNCTION, SESSION_FUNCTION].map(String::from))
        .collect();
    let hookable = types.select(&names);
    let kernel = Kernel {
        ids: names.iter().filter_map(|name| Some((name.clone(), hookable.id(name)?))).collect(),
        has_kprobe_multi: types.lookup("bpf_kprobe_multi_link").is_some(),
        has_pool_of_return_hooks: types.lookup("fprobe.rethook").is_some(),
        cast: Cast::find(types, hookable.id(CAST_FUNCTION)),
        session_function_id: hookable.id(SESSION_FUNCTION),
    };
    for needed in [
        Tracepoint::SysEnter,
        Tracepoint::Wait,
        Tracepoint::NewTask,
        Tracepoint::Exec,
        Tracepoint::Exit,
    ] {
        ensure!(kernel.has(needed), "this kernel has no tracepoint {}", tracepoints::name(needed));
    }
    Ok(KernelInfo { config: config(types, &hookable, settings)?, kernel })
}

fn config(types: &KernelTypes, hookable: &Selection, settings: &Settings) -> Result<Config> {
    let layout = Layout::resolve(|field| {
        let offset = field.paths.iter().find_map(|path| types.lookup(path));
        offset
            .or(field.optional.then_some(ABSENT))
            .ok_or_else(|| anyhow!("this kernel has no {}, which tracer reads", field.paths[0]))
    })?;
    let mut arguments = [[NOT_PASSED; _]; _];
    for &tracepoint in Tracepoint::VARIANTS {
        if let Some(positions) = tracepoints::positions(hookable, tracepoint)? {
            arguments[tracepoint as usize] = positions;
        }
    }
    let namespace = fs::metadata("/proc/self/ns/pid").context("cannot read /proc: mount it")?;
    let scope = &settings.scope;
    let counters =
        page_counters(types).context("this kernel counts resident pages in an unknown way")?;
    let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
    Ok(Config {
        layout,
        abi: abi::registers(types)?,
        arguments,
        pid_namespace: namespace.ino().try_into()?,
        tracer_pid: std::process::id(),
        scope_host: scope.is_host().into(),
        scope_pids: (!scope.processes.is_empty()).into(),
        scope_cgroup: scope.cgroup.is_some().into(),
        scope_command: scope.command.is_some().into(),
        slots: settings.slots.get().into(),
        page_size: crate::os::host::page_bytes(),
        samples_stacks: settings.samples_stacks.into(),
        first_page_counter: counters.first,
        page_counter_stride: counters.stride,
        page_counter_cpus: if counters.are_per_cpu { cpus.get() } else { 0 },
        taskstats_family: Taskstats::connect().map_or(0, |taskstats| taskstats.family().into()),
    })
}

struct PageCounters {
    first: u32,
    stride: u32,
    are_per_cpu: bool,
}

/// Linux 6.2 changed them from plain atomics to per-CPU counters, which have parts on an SMP kernel.
fn page_counters(types: &KernelTypes) -> Option<PageCounters> {
    if let Some(first) = types.lookup("mm_struct.rss_stat.count") {
        return Some(PageCounters { first, stride: 8, are_per_cpu: false });
    }
    Some(PageCounters {
        first: types.lookup("mm_struct.rss_stat")? + types.lookup("percpu_counter.count")?,
        stride: types.lookup("percpu_counter")?,
        are_per_cpu: types.lookup("percpu_counter.counters").is_some(),
    })
}
