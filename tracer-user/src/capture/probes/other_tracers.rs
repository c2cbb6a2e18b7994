//! Looks for other tracers' hooks on the calls that tracer times. They make every such call slower.

use std::os::{
    linux::net::SocketAddrExt,
    unix::net::{SocketAddr, UnixDatagram},
};

use anyhow::Result;
use aya_obj::generated::bpf_prog_type::BPF_PROG_TYPE_TRACEPOINT;

use super::{btf::KernelTypes, functions, inspect, kprobes, sys, sys::Hooked};
use crate::recording::OtherHooks;

/// Besides the functions that tracer hooks, every timed file passes through these.
const ON_THE_WAY: [&str; 10] = [
    "do_filp_open",
    "filp_close",
    "kmalloc",
    "kmem_cache_alloc",
    "ksys_read",
    "security_file_open",
    "security_file_permission",
    "seq_read",
    "vfs_open",
    "vfs_read",
];

/// An abstract socket by which a tracer without privileges can tell that this one has hooks.
pub struct Announcement {
    _socket: Option<UnixDatagram>,
}

fn addresses() -> impl Iterator<Item = SocketAddr> {
    (0..16).flat_map(|number| SocketAddr::from_abstract_name(format!("tracer-hooks-{number}")))
}

impl Announcement {
    pub fn publish() -> Self {
        Self { _socket: addresses().find_map(|address| UnixDatagram::bind_addr(&address).ok()) }
    }
}

/// This process must have no hooks of its own yet.
pub fn find() -> OtherHooks {
    let is_published =
        |address| UnixDatagram::unbound().and_then(|it| it.connect_addr(&address)).is_ok();
    let listed = hooked_names().map(|names| names.into_iter().filter(|name| is_on_the_way(name)));
    let is_complete = listed.is_ok();
    let mut names: Vec<_> = listed.into_iter().flatten().collect();
    names.sort_unstable();
    names.dedup();
    if names.is_empty() && addresses().any(is_published) {
        names.push("the calls that another tracer process times".into());
    }
    OtherHooks { on: names.into_iter().map(Into::into).collect(), is_complete }
}

fn is_on_the_way(name: &str) -> bool {
    // A hook on one syscall's tracepoint puts every syscall on the slow path.
    let is_syscall_tracepoint = name.starts_with("sys_enter") || name.starts_with("sys_exit");
    let syscall = name.split_once("_sys_").map(|(_, syscall)| syscall);
    is_syscall_tracepoint
        || matches!(syscall, Some("read" | "pread64" | "openat"))
        || ON_THE_WAY.contains(&name)
        || functions::all().any(|function| function.name == name)
}

fn hooked_names() -> Result<Vec<String>> {
    let (mut names, mut ids, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
    for hooked in sys::all_links()? {
        match hooked {
            Hooked::Named(name) => names.push(name),
            Hooked::Function(id) => ids.push(id),
            Hooked::Addresses(more) => addresses.extend(more),
            Hooked::Other => {}
        }
    }
    if !ids.is_empty() {
        let btf = inspect::read_btf()?;
        let types = KernelTypes::parse(&btf)?;
        names.extend(ids.into_iter().filter_map(|id| types.name_of(id)));
    }
    if !addresses.is_empty() {
        let symbols = kprobes::kernel_symbols()?;
        let name = |address| {
            Some(symbols.range(..=address).next_back()?.1.trim_prefix("__traceiter_").to_owned())
        };
        names.extend(addresses.into_iter().filter_map(name));
    }
    // Older tools attach to a tracepoint with no link, and name the program after it.
    let programs = aya::programs::loaded_programs().flatten();
    let on_tracepoints =
        programs.filter(|program| program.program_type() == BPF_PROG_TYPE_TRACEPOINT);
    names.extend(on_tracepoints.filter_map(|program| program.name_as_str().map(String::from)));
    Ok(names)
}
