//! The commands of the bpf syscall that aya lacks, or offers only for programs that it loaded.

use std::{
    ffi::CStr,
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
};

use aya_obj::{
    Function,
    generated::{
        bpf_attach_type::{
            BPF_PERF_EVENT, BPF_TRACE_FENTRY, BPF_TRACE_FEXIT, BPF_TRACE_KPROBE_MULTI,
            BPF_TRACE_KPROBE_SESSION, BPF_TRACE_RAW_TP,
        },
        bpf_attr, bpf_cmd, bpf_link_info, bpf_prog_info,
        bpf_prog_type::{
            BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_PERF_EVENT, BPF_PROG_TYPE_RAW_TRACEPOINT,
            BPF_PROG_TYPE_TRACEPOINT, BPF_PROG_TYPE_TRACING,
        },
    },
};
use nix::errno::Errno;

/// # Safety
///
/// Each pointer that `fill` sets must be valid for what `command` does with it.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<(i32, bpf_attr)> {
    /// The verifier stops with EAGAIN whenever a signal is pending.
    const MAX_LOAD_ATTEMPTS: u32 = 1000;
    let mut retry_count = if command == bpf_cmd::BPF_PROG_LOAD { MAX_LOAD_ATTEMPTS - 1 } else { 0 };
    // SAFETY: the union holds only integers, and the caller vouches for the pointers.
    unsafe {
        let mut attributes: bpf_attr = mem::zeroed();
        fill(&mut attributes);
        loop {
            let result =
                libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>());
            match Errno::result(result) {
                Err(Errno::EAGAIN) if retry_count != 0 => retry_count -= 1,
                result => return Ok((result? as i32, attributes)),
            }
        }
    }
}

/// # Safety
///
/// As for [`bpf`], and `command` must give a new descriptor.
unsafe fn open(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, fill)?.0)) }
}

fn number(descriptor: BorrowedFd) -> u32 {
    descriptor.as_raw_fd() as u32
}

pub fn load_btf(btf: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer is to `btf`, with its length.
    unsafe {
        open(bpf_cmd::BPF_BTF_LOAD, |all| {
            all.__bindgen_anon_7.btf = btf.as_ptr() as u64;
            all.__bindgen_anon_7.btf_size = btf.len() as u32;
        })
    }
}

/// A number is the id in the kernel's BTF of what the program is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProgramKind {
    RawTracepoint,
    PerfTracepoint,
    PerfSample,
    Kprobe(KprobeKind),
    TpBtf(u32),
    Fentry(u32),
    Fexit(u32),
}

/// When a kprobe.multi program runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum KprobeKind {
    Entry,
    Return,
    /// At the entry, and at the return unless it cancels that. Linux 6.10 added it.
    Session,
}

impl KprobeKind {
    fn get_attach_type(self) -> u32 {
        (if self == Self::Session { BPF_TRACE_KPROBE_SESSION } else { BPF_TRACE_KPROBE_MULTI })
            as u32
    }
}

/// The verifier writes to `log`, unless that is empty.
pub fn load_program(
    function: &Function,
    kind: ProgramKind,
    license: &CStr,
    btf: BorrowedFd,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (functions, lines) =
        (function.func_info.func_info_bytes(), function.line_info.line_info_bytes());
    // SAFETY: each pointer is to a live buffer, with its length.
    unsafe {
        open(bpf_cmd::BPF_PROG_LOAD, |all| {
            let load = &mut all.__bindgen_anon_3;
            let name = function.name.bytes().take(load.prog_name.len() - 1);
            load.prog_name.iter_mut().zip(name).for_each(|(to, byte)| *to = byte as _);
            (load.prog_type, load.expected_attach_type, load.attach_btf_id) = match kind {
                ProgramKind::RawTracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT as u32, 0, 0),
                ProgramKind::PerfTracepoint => (BPF_PROG_TYPE_TRACEPOINT as u32, 0, 0),
                ProgramKind::PerfSample => (BPF_PROG_TYPE_PERF_EVENT as u32, 0, 0),
                ProgramKind::Kprobe(kind) => {
                    (BPF_PROG_TYPE_KPROBE as u32, kind.get_attach_type(), 0)
                }
                ProgramKind::TpBtf(id) => {
                    (BPF_PROG_TYPE_TRACING as u32, BPF_TRACE_RAW_TP as u32, id)
                }
                ProgramKind::Fentry(id) => {
                    (BPF_PROG_TYPE_TRACING as u32, BPF_TRACE_FENTRY as u32, id)
                }
                ProgramKind::Fexit(id) => {
                    (BPF_PROG_TYPE_TRACING as u32, BPF_TRACE_FEXIT as u32, id)
                }
            };
            load.insns = function.instructions.as_ptr() as u64;
            load.insn_cnt = function.instructions.len() as u32;
            load.license = license.as_ptr() as u64;
            load.prog_btf_fd = number(btf);
            load.func_info = functions.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            load.line_info = lines.as_ptr() as u64;
            load.line_info_cnt = function.line_info.len() as u32;
            load.line_info_rec_size = function.line_info_rec_size as u32;
            if !log.is_empty() {
                (load.log_buf, load.log_size, load.log_level) =
                    (log.as_mut_ptr() as u64, log.len() as u32, 1);
            }
        })
    }
}

/// Whether the kernel takes these instructions as a program.
pub fn verify(instructions: &[[u8; 8]]) -> io::Result<()> {
    // SAFETY: each pointer is to a live buffer, with its length.
    let program = unsafe {
        open(bpf_cmd::BPF_PROG_LOAD, |all| {
            let load = &mut all.__bindgen_anon_3;
            load.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
            (load.insns, load.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
            load.license = c"Dual MIT/GPL".as_ptr() as u64;
        })
    };
    program.map(drop)
}

/// The functions of one kprobe.multi link.
pub enum Targets {
    Names(Vec<std::ffi::CString>),
    Addresses(Vec<u64>),
}

pub fn attach_kprobe_multi(
    program: BorrowedFd,
    targets: &Targets,
    cookies: &[u64],
    kind: KprobeKind,
) -> io::Result<OwnedFd> {
    let (names, addresses) = match targets {
        Targets::Names(names) => (names.iter().map(|name| name.as_ptr()).collect(), &[][..]),
        Targets::Addresses(addresses) => (Vec::new(), &addresses[..]),
    };
    assert_eq!(names.len() + addresses.len(), cookies.len());
    // SAFETY: each list is null, or is live and as long as the cookies.
    unsafe {
        open(bpf_cmd::BPF_LINK_CREATE, |all| {
            let link = &mut all.link_create;
            link.__bindgen_anon_1.prog_fd = number(program);
            link.attach_type = kind.get_attach_type();
            let probes = &mut link.__bindgen_anon_3.kprobe_multi;
            probes.flags = (kind == KprobeKind::Return).into();
            probes.cnt = cookies.len() as u32;
            probes.cookies = cookies.as_ptr() as u64;
            probes.syms = if names.is_empty() { 0 } else { names.as_ptr() as u64 };
            probes.addrs = if addresses.is_empty() { 0 } else { addresses.as_ptr() as u64 };
        })
    }
}

/// The link keeps the event open.
pub fn attach_to_perf_event(program: BorrowedFd, event: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: no pointer is set.
    unsafe {
        open(bpf_cmd::BPF_LINK_CREATE, |all| {
            let link = &mut all.link_create;
            link.__bindgen_anon_1.prog_fd = number(program);
            link.__bindgen_anon_2.target_fd = number(event);
            link.attach_type = BPF_PERF_EVENT as u32;
        })
    }
}

/// Attaches a raw tracepoint program to `tracepoint`, or any other to the hook that it was loaded for.
pub fn attach(program: BorrowedFd, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
    // SAFETY: the name is null or a C string.
    unsafe {
        open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |all| {
            all.raw_tracepoint.name = tracepoint.map_or(ptr::null(), CStr::as_ptr) as u64;
            all.raw_tracepoint.prog_fd = number(program);
        })
    }
}

/// Runs a raw tracepoint program once, and gives its result.
pub fn run(program: BorrowedFd, arguments: &[u64]) -> io::Result<u32> {
    // SAFETY: the pointer is to `arguments`, with their size. The command fills in `test`.
    unsafe {
        let (_, all) = bpf(bpf_cmd::BPF_PROG_TEST_RUN, |all| {
            all.test.prog_fd = number(program);
            all.test.ctx_in = arguments.as_ptr() as u64;
            all.test.ctx_size_in = size_of_val(arguments) as u32;
        })?;
        Ok(all.test.retval)
    }
}

/// # Safety
///
/// `T` must be the object's kind of information, and any pointers that `prepare` sets must be valid.
unsafe fn information<T>(object: BorrowedFd, prepare: impl FnOnce(&mut T)) -> io::Result<T> {
    // SAFETY: these structs hold only integers, and the kernel writes at most their size.
    unsafe {
        let mut information: T = mem::zeroed();
        prepare(&mut information);
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, |all| {
            all.info.bpf_fd = number(object);
            all.info.info = &raw mut information as u64;
            all.info.info_len = size_of::<T>() as u32;
        })?;
        Ok(information)
    }
}

pub fn verified_instructions(program: BorrowedFd) -> io::Result<u32> {
    // SAFETY: no pointer is set.
    unsafe { information::<bpf_prog_info>(program, |_| ()) }.map(|it| it.verified_insns)
}

/// How often the kernel has skipped a program.
pub fn skipped_runs(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: no pointer is set.
    unsafe { information::<bpf_prog_info>(program, |_| ()) }.map(|it| it.recursion_misses)
}

/// How often a kprobe.multi link found no room to hook a return; 0 on kernels that do not say.
pub fn missed_returns(link: BorrowedFd) -> io::Result<u64> {
    // SAFETY: no pointer is set, and every member of the union is integers.
    unsafe { Ok(information::<bpf_link_info>(link, |_| ())?.__bindgen_anon_1.kprobe_multi.missed) }
}

/// The addresses and the cookies of a kprobe.multi link. The addresses are 0 if tracer may not see them.
pub fn get_kprobe_sites(link: BorrowedFd) -> io::Result<(Vec<u64>, Vec<u64>)> {
    // SAFETY: each pointer is null, or is to a live buffer of `count` words. Every member is integers.
    unsafe {
        let count = information::<bpf_link_info>(link, |_| ())?.__bindgen_anon_1.kprobe_multi.count;
        let (mut addresses, mut cookies) = (vec![0u64; count as usize], vec![0u64; count as usize]);
        let has_sites = count != 0;
        let get_pointer =
            |list: &mut Vec<u64>| if has_sites { list.as_mut_ptr() as u64 } else { 0 };
        information::<bpf_link_info>(link, |info| {
            let probes = &mut info.__bindgen_anon_1.kprobe_multi;
            (probes.addrs, probes.cookies, probes.count) =
                (get_pointer(&mut addresses), get_pointer(&mut cookies), count);
        })?;
        Ok((addresses, cookies))
    }
}

/// What a link is attached to.
pub enum Hooked {
    /// A tracepoint or a function.
    Named(String),
    /// By its id in the kernel's BTF.
    Function(u32),
    Addresses(Vec<u64>),
    Other,
}

/// Every link on the host. It needs CAP_SYS_ADMIN.
pub fn all_links() -> io::Result<Vec<Hooked>> {
    let (mut links, mut id) = (Vec::new(), 0);
    loop {
        let with_id = move |all: &mut bpf_attr| all.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: the command takes no pointer, and fills in that member.
        id = match unsafe {
            bpf(bpf_cmd::BPF_LINK_GET_NEXT_ID, with_id).map(|(_, all)| all.__bindgen_anon_6.next_id)
        } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(links),
            next => next?,
        };
        let with_id = |all: &mut bpf_attr| all.__bindgen_anon_6.__bindgen_anon_1.link_id = id;
        // SAFETY: the command takes no pointer.
        let link = unsafe { open(bpf_cmd::BPF_LINK_GET_FD_BY_ID, with_id) };
        // It may have gone since.
        links.extend(link.and_then(|link| hooked_by(std::os::fd::AsFd::as_fd(&link))));
    }
}

fn hooked_by(link: BorrowedFd) -> io::Result<Hooked> {
    use aya_obj::generated::bpf_link_type::*;
    let mut name = [0u8; 256];
    let (name_at, name_room) = (name.as_mut_ptr() as u64, name.len() as u32);
    // SAFETY: each pointer is to a live buffer, with its length, and every member is integers.
    unsafe {
        let first = information::<bpf_link_info>(link, |_| ())?;
        let again = |prepare: &dyn Fn(&mut bpf_link_info)| information(link, prepare);
        if first.type_ == BPF_LINK_TYPE_TRACING as u32 {
            return Ok(Hooked::Function(first.__bindgen_anon_1.tracing.target_btf_id));
        } else if first.type_ == BPF_LINK_TYPE_KPROBE_MULTI as u32 {
            return Ok(Hooked::Addresses(get_kprobe_sites(link)?.0));
        } else if first.type_ == BPF_LINK_TYPE_RAW_TRACEPOINT as u32 {
            again(&|it| {
                let tracepoint = &mut it.__bindgen_anon_1.raw_tracepoint;
                (tracepoint.tp_name, tracepoint.tp_name_len) = (name_at, name_room);
            })?;
        } else if first.type_ == BPF_LINK_TYPE_PERF_EVENT as u32 {
            // A kprobe's name is at the same place.
            again(&|it| {
                let tracepoint = &mut it.__bindgen_anon_1.perf_event.__bindgen_anon_1.tracepoint;
                (tracepoint.tp_name, tracepoint.name_len) = (name_at, name_room);
            })?;
        } else {
            return Ok(Hooked::Other);
        }
    }
    let name = CStr::from_bytes_until_nul(&name).map(CStr::to_string_lossy);
    Ok(name.map_or(Hooked::Other, |name| Hooked::Named(name.into_owned())))
}
