//! Proves that the probes see each kind of call, by making it. A function that the compiler has
//! inlined can still be hooked, and the hook then sees nothing.

use std::{
    fs::{self, File},
    io::Read,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, access};
use tracer_ebpf::{control::LossCause, slot::Operation};

use super::{functions, maps::Maps};
use crate::{
    methods::Method,
    os::{netlink, taskstats::Taskstats},
};

/// A seq_file, the same inside `proc_reg_read_iter`, one outside it, and two kinds of sysfs file.
const FILES: [&str; 5] = [
    "/proc/self/comm",
    "/proc/version",
    "/proc/kpagecount",
    "/sys/devices/system/cpu/online",
    "/sys/kernel/notes",
];

/// One for each function that lists a directory.
const DIRECTORIES: &str = "/proc /proc/fs /proc/sys /proc/self /proc/thread-self /proc/self/task /proc/self/fd \
    /proc/self/fdinfo /proc/self/map_files /proc/self/ns /proc/self/net /proc/self/attr /sys";

pub fn run(maps: &Maps) -> Result<()> {
    maps.tracing_self(|| make_calls(maps))
}

/// Checks the allocator hooks on a call whose bytes are known. They must be on.
pub fn check_memory(maps: &Maps) -> Result<()> {
    // The kernel takes a buffer one byte longer than the caller's, for a sysctl.
    const LENGTHS: [u64; 2] = [1023, 65_535];
    let Some(file) = File::open("/proc/sys/kernel/ostype").ok().filter(is_watched) else {
        return Ok(());
    };
    for length in LENGTHS {
        let mut buffer = vec![1; length as usize];
        let found = maps.bytes_allocated_by(|| _ = file.read_at(&mut buffer, 0));
        // A cgroup's sysctl hook takes a few small objects more.
        ensure!(
            (length + 1..2 * length).contains(&found),
            "in the self-test, the allocator hooks counted {found} bytes in place of {}",
            length + 1
        );
    }
    Ok(())
}

/// What cannot be opened or asked here cannot be tested, and is passed over.
fn make_calls(maps: &Maps) -> Result<()> {
    let expect = |operation, what: &str, call: &mut dyn FnMut()| {
        // The kernel may skip a program now and then; a missing hook sees nothing each time.
        const TRIES: u32 = 3;
        let is_seen_once = |_| {
            maps.take_own(operation);
            call();
            maps.take_own(operation).0 == 1
        };
        ensure!((0..TRIES).any(is_seen_once), "in the self-test, the probes did not count {what}");
        Ok(())
    };
    // This comes first, since it shows the programs the address of `single_start`.
    let mut file = File::open(FILES[0])?;
    file.read_exact(&mut [0])?;
    expect(Operation::Read, "a continued read", &mut || drop(file.read(&mut [0])))?;
    expect(Operation::Open, "an open", &mut || drop(File::open(FILES[0])))?;
    expect(Operation::Close, "a close", &mut || drop(File::open(FILES[0])))?;
    let on_paths =
        expect(Operation::Open, "a failed open", &mut || drop(File::open("/proc/self/none")))
            .and_then(|()| {
                expect(Operation::Readlink, "a readlink", &mut || {
                    drop(fs::read_link("/proc/self/ns/pid"))
                })
            })
            .and_then(|()| {
                expect(Operation::Stat, "a stat", &mut || _ = nix::sys::stat::stat(FILES[0]))
            })
            .and_then(|()| expect(Operation::Stat, "a statx", &mut || drop(fs::metadata(FILES[0]))))
            .and_then(|()| {
                expect(Operation::Stat, "an access", &mut || {
                    _ = access(FILES[0], AccessFlags::F_OK)
                })
            });
    // With too many mounts for the index, these are seen and declared lost.
    if maps.losses(LossCause::UnresolvedPath) == 0 {
        on_paths?;
    }
    for path in DIRECTORIES.split_whitespace() {
        if let Some(directory) = File::open(path).ok().filter(is_watched) {
            expect(Operation::Getdents, &format!("a listing of {path}"), &mut || {
                let mut buffer = [0u64; 8];
                // SAFETY: the pointer is to `buffer`, with its size.
                unsafe {
                    libc::syscall(
                        libc::SYS_getdents64,
                        directory.as_raw_fd(),
                        buffer.as_mut_ptr(),
                        size_of_val(&buffer),
                    )
                };
            })?;
        }
    }
    for path in FILES.into_iter().chain(functions::witness_files()) {
        // A container runtime may have covered the file with another.
        if let Some(file) = File::open(path).ok().filter(is_watched) {
            expect(Operation::Read, &format!("a read of {path}"), &mut || {
                drop(file.read_at(&mut [0; 8], 0))
            })?;
        }
    }
    for (method, operation) in [
        (Method::ThreadClock, Operation::Call),
        (Method::RusageThread, Operation::Call),
        (Method::Times, Operation::Call),
        (Method::PerfEvent, Operation::Read),
    ] {
        if let Ok(mut query) = method.ready() {
            expect(operation, method.name(), &mut || drop(query.ask(1)))?;
        }
    }
    if netlink::ask_for_loopback().is_ok() {
        expect(Operation::Write, "a netlink request", &mut || drop(netlink::ask_for_loopback()))?;
    }
    let pid = std::process::id();
    if let Some(taskstats) =
        Taskstats::connect().ok().filter(|client| client.thread_runtime_ns(pid).is_ok())
    {
        expect(Operation::Call, "a taskstats request", &mut || {
            _ = taskstats.thread_runtime_ns(pid)
        })?;
    }
    expect(Operation::Call, "gettimeofday", &mut || {
        // SAFETY: both pointers may be null.
        unsafe { libc::syscall(libc::SYS_gettimeofday, 0usize, 0usize) };
    })
}

fn is_watched(file: &File) -> bool {
    let magic = nix::sys::statfs::fstatfs(file).map(|found| found.filesystem_type().0 as u32);
    magic.is_ok_and(|magic| tracer_ebpf::source::Filesystem::of_magic(magic).is_some())
}
