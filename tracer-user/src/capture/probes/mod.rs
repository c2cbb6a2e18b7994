//! Loads and attaches the kernel programs, and hands out their maps.

mod abi;
pub mod btf;
mod calibrate;
mod feature_probes;
mod features;
pub mod functions;
mod hook_set;
mod hooks;
mod inspect;
mod kprobes;
mod linked;
pub mod maps;
mod object;
pub mod other_tracers;
mod perf_events;
pub mod privileges;
mod programs;
pub mod scope;
mod self_test;
mod sys;
mod tracepoints;

use std::num::NonZeroU16;

use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader, maps::HashMap};
use aya_log::EbpfLogger;
use tracer_ebpf::{config::PID_LIMIT, histogram};
use zerocopy::IntoBytes;

use self::{
    calibrate::Baseline,
    hook_set::HookSet,
    inspect::KernelInfo,
    linked::MapDescriptors,
    maps::{Interpreters, Maps, Notifiers, Ring},
    object::Object,
    programs::Programs,
    scope::Scope,
};
pub use self::{
    calibrate::Calibrator,
    hooks::{Hooks, Skips},
    inspect::read_btf,
};
use crate::recording::{Calibration, Engine, Filter, MemoryMode, SamplingMode};

pub const DEFAULT_SLOTS: NonZeroU16 = NonZeroU16::new(12_288).unwrap();

const SAMPLE_BYTES: u32 = 8 << 20;

pub struct Settings {
    pub scope: Scope,
    /// Narrows the scope, in the loader.
    pub filter: Filter,
    /// `None` takes the cheapest that counts exactly here.
    pub engine: Option<Engine>,
    pub memory: MemoryMode,
    pub sampling: SamplingMode,
    pub samples_stacks: bool,
    /// The debuginfod servers to ask for the stacks' missing lines.
    pub debuginfod_urls: Vec<String>,
    pub slots: NonZeroU16,
    /// Whether to load at the start all that a later fallback might need.
    pub will_give_up_privileges: bool,
    /// In place of the one that the kernel gives.
    pub host_name: Option<String>,
}

impl Settings {
    pub fn new(scope: Scope, engine: Option<Engine>, memory: MemoryMode) -> Self {
        Self {
            scope,
            filter: Filter::default(),
            engine,
            memory,
            sampling: SamplingMode::Auto,
            samples_stacks: false,
            debuginfod_urls: Vec::new(),
            slots: DEFAULT_SLOTS,
            will_give_up_privileges: false,
            host_name: None,
        }
    }
}

/// Attached and calibrated programs, which count nobody's calls yet.
pub struct Probes {
    pub hooks: Hooks,
    pub maps: Maps,
    pub notifiers: Notifiers,
    /// `None` if no measurement gave a possible result.
    pub calibration: Option<Calibration>,
    pub calibrator: Calibrator,
    pub without_memory: Option<String>,
    pub without_kernel_stacks: Option<String>,
    /// Present with `--stacks`.
    pub samples: Option<(Ring, Interpreters)>,
    /// Present when the kernel side's messages are wanted.
    pub logger: Option<EbpfLogger<&'static dyn log::Log>>,
}

/// The maps and the programs, before any hook taxes the host.
pub struct Loaded<'a> {
    settings: &'a Settings,
    ebpf: Ebpf,
    kernel_info: KernelInfo,
}

impl<'a> Loaded<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self> {
        privileges::check()?;
        Self::load(settings).map_err(features::explain)
    }

    fn load(settings: &'a Settings) -> Result<Self> {
        let kernel_info = inspect::kernel(settings)?;
        let mut ebpf = load_object(settings, &kernel_info)?;
        fill_scope(&mut ebpf, &settings.scope)?;
        Ok(Self { settings, ebpf, kernel_info })
    }

    pub fn attach(self) -> Result<Probes> {
        self.try_to_attach().map_err(features::explain)
    }

    fn try_to_attach(self) -> Result<Probes> {
        let Self { settings, mut ebpf, kernel_info } = self;
        let descriptors = MapDescriptors::of(&ebpf)?;
        let logger = is_verbose().then(|| EbpfLogger::init(&mut ebpf)).transpose()?;
        let samples = settings.samples_stacks.then(|| maps::take_samples(&mut ebpf)).transpose()?;
        let mut programs = Programs::new(descriptors, kernel_info.kernel);
        let (maps, mut notifiers) = Maps::take_from(ebpf, programs.load_maintenance()?)?;
        settings.scope.cgroup.iter().for_each(|cgroup| cgroup.configure(maps.control()));
        let baseline = Baseline::measure()?;
        let timers = settings.samples_stacks.then(|| programs.load_stack_timers()?.into_attached());
        let (timers, stack_error) = match timers.transpose() {
            Ok(timers) => (timers.unwrap_or_default(), None),
            Err(error) => (HookSet::default(), Some(error)),
        };
        let mut hooks = Hooks::attach(programs, timers, &maps, &mut notifiers.wakeups, settings)?;
        let mut calibrator = Calibrator::new(baseline);
        let mut calibration = calibrator.calibrate(&mut hooks, &maps)?;
        hooks.set_allocator_hooks(&maps, true)?;
        hooks.detach_feature_probes();
        let memory_error =
            hooks.can_measure_memory().then(|| self_test::check_memory(&maps).err()).flatten();
        if memory_error.is_some() {
            hooks.disable_memory(&maps)?;
            calibration.iter_mut().for_each(|calibration| calibration.kernel_bytes = None);
        }
        let format_error = |error: anyhow::Error| format!("{error:#}");
        Ok(Probes {
            hooks,
            maps,
            notifiers,
            calibration,
            calibrator,
            without_memory: memory_error.map(format_error),
            without_kernel_stacks: stack_error.map(format_error),
            samples,
            logger,
        })
    }
}

fn is_verbose() -> bool {
    log::log_enabled!(log::Level::Debug)
}

fn load_object(settings: &Settings, KernelInfo { config, .. }: &KernelInfo) -> Result<Ebpf> {
    let syscalls = abi::syscall_table();
    let log_level = if is_verbose() { aya_log::Level::Debug as u8 } else { 0 };
    let slots = u32::from(settings.slots.get());
    EbpfLoader::new()
        .allow_unsupported_maps()
        .override_global("CONFIG", config.as_bytes(), true)
        .override_global("SYSCALLS", syscalls.as_bytes(), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("SLOTS", slots + 1)
        .map_max_entries("SLOT_HANDLES", slots)
        .map_max_entries("FREE_SLOTS", slots)
        .map_max_entries("BUCKET_GROUPS", histogram::pool_size(slots))
        .map_max_entries("FREE_BUCKET_GROUPS", histogram::pool_size(slots))
        .map_max_entries("SAMPLES", if settings.samples_stacks { SAMPLE_BYTES } else { 1 })
        .map_max_entries("WAKEUPS", 1)
        .map_max_entries("FOLLOWED", if settings.scope.command.is_some() { PID_LIMIT / u64::BITS } else { 1 })
        .map_max_entries("SCOPE_PIDS", settings.scope.processes.len().max(1) as u32)
        .load(Object::new(None, None).bytes())
        .context(
            "the kernel refused tracer's BPF maps: it needs Linux 6.1 or later and, in a container, \
             the host's user namespace and the bpf syscall",
        )
}

fn fill_scope(ebpf: &mut Ebpf, scope: &Scope) -> Result<()> {
    let mut pids =
        HashMap::<_, u32, u8>::try_from(ebpf.map_mut("SCOPE_PIDS").context("no PID map")?)?;
    for process in &scope.processes {
        pids.insert(&process.pid, &1, 0)?;
    }
    Ok(())
}
