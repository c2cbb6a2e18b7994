//! 32-bit syscalls. On x86-64, `int 0x80` makes one from any process.

use anyhow::{Result, bail};

use crate::action::Action;

#[cfg(not(target_arch = "x86_64"))]
pub fn prepare(_: &str, _: &str) -> Result<Action> {
    bail!("a 64-bit process cannot make 32-bit calls on this architecture")
}

#[cfg(target_arch = "x86_64")]
pub fn prepare(name: &str, argument: &str) -> Result<Action> {
    use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

    const READ: u32 = 3;
    const OPEN: u32 = 5;
    const CLOSE: u32 = 6;
    const GETRUSAGE: u32 = 77;
    const GETPRIORITY: u32 = 96;
    const PREAD: u32 = 180;
    const CLOCK_GETTIME: u32 = 265;

    let (access, low) =
        (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_32BIT);
    // SAFETY: the mapping is new, and the path is far shorter than it.
    let path = unsafe {
        let memory = mmap_anonymous(None, 8192.try_into()?, access, low)?.as_ptr().cast::<u8>();
        memory.copy_from(argument.as_ptr(), argument.len().min(4095));
        memory as u32
    };
    let buffer = path + 4096;
    let number = argument.parse::<i32>().unwrap_or(0) as u32;
    Ok(match name {
        "clock" => Box::new(move || call(CLOCK_GETTIME, [number, buffer, 0, 0, 0]).map(drop)),
        "getrusage" => Box::new(move || call(GETRUSAGE, [number, buffer, 0, 0, 0]).map(drop)),
        // To a 64-bit caller this number is gettimeofday.
        "getpriority" => Box::new(|| call(GETPRIORITY, [0; 5]).map(drop)),
        "open" => Box::new(move || call(OPEN, [path, 0, 0, 0, 0]).map(drop)),
        "cat" => Box::new(move || {
            let file = call(OPEN, [path, 0, 0, 0, 0])?;
            call(READ, [file, buffer, 1, 0, 0])?;
            // The first goes on from the read, and the second would but for the high half of its offset.
            call(PREAD, [file, buffer, 1, 1, 0])?;
            call(PREAD, [file, buffer, 1, 2, 1])?;
            call(CLOSE, [file, 0, 0, 0, 0]).map(drop)
        }),
        _ => bail!("no such 32-bit action"),
    })
}

#[cfg(target_arch = "x86_64")]
fn call(number: u32, arguments: [u32; 5]) -> Result<u32> {
    // The kernel ignores the top halves of the registers, and so must tracer.
    let [first, second, third, fourth, fifth] = arguments.map(|low| u64::from(low) | 0xdead << 32);
    let result: i32;
    // SAFETY: the callers pass valid buffers. The compiler reserves rbx, so it is swapped in and out.
    unsafe {
        std::arch::asm!(
            "xchg {first}, rbx", "int 0x80", "xchg {first}, rbx",
            first = inout(reg) first => _, inout("eax") number => result,
            in("rcx") second, in("rdx") third, in("rsi") fourth, in("rdi") fifth,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    Ok(u32::try_from(result).map_err(|_| nix::errno::Errno::from_raw(-result))?)
}
