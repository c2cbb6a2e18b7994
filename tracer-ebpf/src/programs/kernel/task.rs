//! What the programs read from `struct task_struct` and `struct pid`.

use aya_ebpf::{
    bindings::task_struct,
    helpers::generated::{bpf_get_current_task_btf, bpf_task_pt_regs},
};
use tracer_ebpf::{
    atomic_cell::AtomicCell,
    config::INITIAL_PID_NAMESPACE,
    hash_pair,
    layout::ABSENT,
    mix,
    slot::{Comm, ProcessKey, ThreadTime},
};

use super::{
    config::{config, offset},
    file::File,
    memory::{Address, BtfPointer},
};

/// The current task.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(pub BtfPointer);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments, and returns a BTF pointer.
        Self(unsafe { BtfPointer::new(bpf_get_current_task_btf() as u64) })
    }

    #[inline(always)]
    pub fn as_ptr(self) -> *mut task_struct {
        self.0.as_raw() as *mut task_struct
    }

    #[inline(always)]
    pub fn any(self) -> AnyTask {
        AnyTask(self.0.address())
    }

    /// Follows a pointer of the task, by way of [`tracer_ebpf::direct_read::TASK_AS_IT_IS`].
    #[inline(always)]
    pub fn follow(self, offset: u32) -> BtfPointer {
        let task: u64;
        // SAFETY: either form of the instructions only copies the pointer.
        unsafe {
            core::arch::asm!(
                "r1 = r1", "r2 = 0", "r0 = r1",
                inout("r1") self.0.as_raw() => _, out("r0") task,
                out("r2") _, out("r3") _, out("r4") _, out("r5") _,
                options(nomem, nostack),
            );
            BtfPointer::new(task).follow(offset)
        }
    }

    /// Its `struct pt_regs`, as it entered the kernel.
    #[inline(always)]
    pub fn saved_registers(self) -> BtfPointer {
        // SAFETY: the argument is a task, and the helper returns a BTF pointer.
        unsafe { BtfPointer::new(bpf_task_pt_regs(self.as_ptr()) as u64) }
    }

    /// The thread's id in the initial namespace.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.read(offset!(task_pid))
    }

    /// The process's id in the initial namespace.
    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.read(offset!(task_tgid))
    }

    /// The process's id in tracer's namespace; 0 if it has none.
    #[inline(always)]
    pub fn visible_pid(self) -> u32 {
        if config!(pid_namespace) == INITIAL_PID_NAMESPACE {
            self.tgid()
        } else {
            self.any().process_id().visible()
        }
    }

    /// Whether `id`, in the task's own namespace, is its process or the thread itself.
    #[inline(never)]
    pub fn is_named_by(self, id: u32) -> bool {
        id == self.any().process_id().innermost() || id == self.any().thread_id().innermost()
    }

    #[inline(always)]
    pub fn exec_id(self) -> u64 {
        self.0.read(offset!(task_exec_id))
    }

    #[inline(always)]
    pub fn is_compat_call(self) -> bool {
        self.0.read::<u32>(config!(abi.compat_word)) & config!(abi.compat_bit) != 0
    }

    /// Valid once the task has begun to exit.
    #[inline(always)]
    pub fn is_last_thread(self) -> bool {
        self.follow(offset!(task_signal)).read::<u32>(offset!(signal_live)) == 0
    }

    #[inline(always)]
    pub fn file(self, descriptor: u32) -> Option<File> {
        let table = self.follow(offset!(task_files)).follow(offset!(files_table));
        if descriptor >= table.read(offset!(table_size)) {
            return None;
        }
        let files: Address = table.read(offset!(table_files));
        let file = Address(files.0 + u64::from(descriptor) * 8).follow(0);
        (!file.is_null()).then_some(File(file))
    }

    #[inline(always)]
    pub fn context_switches(self) -> u64 {
        self.0.read::<u64>(offset!(task_voluntary_switches))
            + self.0.read::<u64>(offset!(task_forced_switches))
    }

    #[inline(always)]
    pub fn thread_time(self) -> ThreadTime {
        let delay = offset!(task_run_delay);
        ThreadTime {
            running_ns: self.0.read(offset!(task_runtime)),
            waiting_ns: if delay == ABSENT { 0 } else { self.0.read(delay) },
        }
    }

    /// The time that the task has spent on a run queue or, without `CONFIG_SCHED_INFO`, its number of sleeps.
    #[inline(always)]
    pub fn get_wait_counter(self) -> u64 {
        match offset!(task_run_delay) {
            ABSENT => self.0.read(offset!(task_voluntary_switches)),
            delay => self.0.read(delay),
        }
    }

    /// The part of `off_cpu_ns` that the task spent on a run queue since [`Self::get_wait_counter`] was `since`.
    #[inline(always)]
    pub fn get_cpu_wait_ns(self, since: u64, off_cpu_ns: u64) -> u64 {
        match (offset!(task_run_delay), self.get_wait_counter().wrapping_sub(since)) {
            (ABSENT, 0) => off_cpu_ns,
            (ABSENT, _) => 0,
            (_, delay_ns) => delay_ns.min(off_cpu_ns),
        }
    }

    /// A clock that advances only while the task is off its CPU: the scheduler's last update of the
    /// task, less the runtime up to then. It needs no hook on context switches.
    #[inline(always)]
    pub fn off_cpu_clock(self) -> u64 {
        let updated: u64 = self.0.read(offset!(task_exec_start));
        let clock = updated.wrapping_sub(self.0.read(offset!(task_runtime)));
        if offset!(task_cfs_rq) == ABSENT || offset!(cfs_rq_rq) == ABSENT {
            return clock;
        }
        // Each CPU's task clock lags by its own stolen and interrupt time, and the task may migrate.
        let queue = self.follow(offset!(task_cfs_rq)).follow(offset!(cfs_rq_rq));
        clock
            .wrapping_add(queue.read(offset!(rq_clock)))
            .wrapping_sub(queue.read(offset!(rq_clock_task)))
    }
}

/// A task reached through a pointer of any kind.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AnyTask(pub Address);

impl AnyTask {
    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(offset!(task_leader)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(self.0.follow(offset!(task_parent)))
    }

    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.read(offset!(task_tgid))
    }

    #[inline(always)]
    pub fn copy_comm(self, to: &mut Comm) {
        self.0.plus(offset!(task_comm)).copy_to(to);
    }

    /// Its `struct mm_struct`; null for a kernel thread or a zombie.
    #[inline(always)]
    pub fn memory(self) -> Address {
        self.0.follow(offset!(task_memory))
    }

    #[inline(always)]
    pub fn threads(self) -> u32 {
        self.0.follow(offset!(task_signal)).read(offset!(signal_threads))
    }

    #[inline(always)]
    pub fn started_ns(self) -> u64 {
        self.0.read(offset!(task_start_time))
    }

    #[inline(always)]
    pub fn thread_id(self) -> Pid {
        Pid(self.0.follow(offset!(task_thread_pid)))
    }

    #[inline(always)]
    pub fn process_id(self) -> Pid {
        self.leader().thread_id()
    }

    /// The key of the program that the process ran `execs_ago` execs before its current one.
    #[inline(never)]
    pub fn process_key(self, execs_ago: u64) -> ProcessKey {
        let execs = self.0.read::<u64>(offset!(task_exec_id)).wrapping_sub(execs_ago);
        ProcessKey(mix(hash_pair(self.leader().started_ns(), self.tgid().into()), execs))
    }
}

/// How deeply tracer's PID namespace is nested. No syscall tells, so it is learnt from tracer's
/// first traced call.
static TRACER_LEVEL: AtomicCell<u32> = AtomicCell::new(0);

/// A `struct pid`, which has a number in its own namespace and in each one above.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pid(pub Address);

impl Pid {
    #[inline(always)]
    pub fn level(self) -> u32 {
        self.0.read(offset!(pid_level))
    }

    #[inline(always)]
    fn entry(self, level: u32) -> Address {
        self.0.plus(offset!(pid_numbers).wrapping_add(level.wrapping_mul(offset!(upid_size))))
    }

    #[inline(always)]
    pub fn number_at(self, level: u32) -> u32 {
        self.entry(level).read(offset!(upid_nr))
    }

    #[inline(always)]
    pub fn innermost(self) -> u32 {
        self.number_at(self.level())
    }

    #[inline(always)]
    fn is_in_tracers_namespace_at(self, level: u32) -> bool {
        let namespace = self.entry(level).follow(offset!(upid_ns));
        namespace.read::<u32>(offset!(pid_namespace_inum)) == config!(pid_namespace)
    }

    #[inline(always)]
    pub fn is_innermost_tracers(self) -> bool {
        self.is_in_tracers_namespace_at(self.level())
    }

    /// The number in tracer's namespace; 0 if it has none.
    #[inline(never)]
    pub fn visible(self) -> u32 {
        if config!(pid_namespace) == INITIAL_PID_NAMESPACE {
            return self.number_at(0);
        }
        let own_level = self.level();
        if TRACER_LEVEL.get() == 0 && self.is_in_tracers_namespace_at(own_level) {
            TRACER_LEVEL.set(own_level);
        }
        let level = TRACER_LEVEL.get();
        if level <= own_level && self.is_in_tracers_namespace_at(level) {
            self.number_at(level)
        } else {
            0
        }
    }

    #[inline(always)]
    pub fn is_process_of(self, task: Task) -> bool {
        self.task().is_some_and(|other| other.tgid() == task.tgid())
    }

    /// The thread that has this id, while it lives.
    #[inline(always)]
    pub fn task(self) -> Option<AnyTask> {
        let link = self.0.follow(offset!(pid_tasks));
        (!link.is_null()).then(|| AnyTask(link.container(offset!(task_pid_links))))
    }
}
