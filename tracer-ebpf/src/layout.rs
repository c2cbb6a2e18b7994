//! Where the running kernel keeps the fields that the programs read. Rust has no CO-RE, so the
//! loader looks each up in the kernel's BTF.

use zerocopy::{Immutable, IntoBytes};

/// How to find one entry of [`Layout`].
pub struct Field {
    /// `struct.member.member` for an offset, or `struct` alone for a size. The first that exists
    /// is used.
    pub paths: &'static [&'static str],
    /// Whether tracer works without it, in which case it may be [`ABSENT`].
    pub optional: bool,
}

pub const ABSENT: u32 = u32::MAX;

macro_rules! layout {
    ($($name:ident: $($path:literal)|+ $($optional:ident)?,)+) => {
        #[derive(Clone, Copy)]
        #[derive(Immutable, IntoBytes)]
#[repr(C)]
        pub struct Layout {
            $(pub $name: u32,)+
        }

        impl Layout {
            pub fn resolve<E>(mut find: impl FnMut(Field) -> Result<u32, E>) -> Result<Self, E> {
                Ok(Self {
                    $($name: find(Field {
                        paths: &[$($path),+],
                        optional: !stringify!($($optional)?).is_empty(),
                    })?,)+
                })
            }
        }
    };
}

layout! {
    task_pid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_comm: "task_struct.comm",
    task_leader: "task_struct.group_leader",
    task_parent: "task_struct.real_parent",
    task_thread_pid: "task_struct.thread_pid",
    task_pid_links: "task_struct.pid_links",
    task_start_time: "task_struct.start_time",
    task_exec_id: "task_struct.self_exec_id",
    task_signal: "task_struct.signal",
    task_files: "task_struct.files",
    task_fs: "task_struct.fs",
    task_nsproxy: "task_struct.nsproxy",
    task_voluntary_switches: "task_struct.nvcsw",
    task_forced_switches: "task_struct.nivcsw",
    task_exec_start: "task_struct.se.exec_start",
    task_runtime: "task_struct.se.sum_exec_runtime",
    task_run_delay: "task_struct.sched_info.run_delay" optional,
    task_cfs_rq: "task_struct.se.cfs_rq" optional,
    cfs_rq_rq: "cfs_rq.rq" optional,
    rq_clock: "rq.clock",
    rq_clock_task: "rq.clock_task",
    signal_live: "signal_struct.live",
    pid_level: "pid.level",
    pid_tasks: "pid.tasks",
    pid_numbers: "pid.numbers",
    upid_size: "upid",
    upid_nr: "upid.nr",
    upid_ns: "upid.ns",
    pid_namespace_inum: "pid_namespace.ns.inum",
    pid_namespace_level: "pid_namespace.level",
    files_table: "files_struct.fdt",
    table_size: "fdtable.max_fds",
    table_files: "fdtable.fd",
    file_operations: "file.f_op",
    file_mode: "file.f_mode",
    file_path: "file.f_path",
    file_position: "file.f_pos",
    file_private: "file.private_data",
    path_mount: "path.mnt",
    path_dentry: "path.dentry",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_name_length: "dentry.d_name.len",
    dentry_inode: "dentry.d_inode",
    dentry_superblock: "dentry.d_sb",
    inode_number: "inode.i_ino",
    inode_mode: "inode.i_mode",
    superblock_magic: "super_block.s_magic",
    superblock_info: "super_block.s_fs_info",
    proc_info_namespace: "proc_fs_info.pid_ns",
    proc_inode_pid: "proc_inode.pid",
    proc_inode_inode: "proc_inode.vfs_inode",
    fs_root: "fs_struct.root",
    fs_pwd: "fs_struct.pwd",
    nsproxy_mounts: "nsproxy.mnt_ns",
    mounts_root: "mnt_namespace.root",
    mounts_id: "mnt_namespace.seq" | "mnt_namespace.ns.ns_id",
    mounts_event: "mnt_namespace.event",
    mount_vfsmount: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_parent: "mount.mnt_parent",
    mount_point: "mount.mnt_mountpoint",
    mount_children: "mount.mnt_mounts",
    mount_sibling: "mount.mnt_child",
    kiocb_file: "kiocb.ki_filp",
    kiocb_position: "kiocb.ki_pos",
    iterator_length: "iov_iter.count",
    seq_file_file: "seq_file.file",
    seq_file_size: "seq_file.size",
    seq_file_count: "seq_file.count",
    seq_file_index: "seq_file.index",
    seq_file_position: "seq_file.read_pos",
    seq_file_operations: "seq_file.op",
    seq_operations_start: "seq_operations.start",
    getdents_room: "getdents_callback64.count" | "getdents_callback64.ctx.count",
    genl_info_header: "genl_info.nlhdr",
    task_memory: "task_struct.mm",
    task_credentials: "task_struct.real_cred",
    task_cgroups: "task_struct.cgroups",
    credentials_uid: "cred.euid",
    credentials_capabilities: "cred.cap_effective",
    credentials_namespace: "cred.user_ns",
    user_namespace_level: "user_namespace.level",
    task_seccomp_mode: "task_struct.seccomp.mode" optional,
    task_thread_pointer: "task_struct.thread.fsbase" | "task_struct.thread.uw.tp_value",
    task_thread_node: "task_struct.thread_node",
    signal_thread_head: "signal_struct.thread_head",
    signal_ended_runtime: "signal_struct.sum_sched_runtime",
    signal_threads: "signal_struct.nr_threads",
    memory_executable: "mm_struct.exe_file",
    memory_lock: "mm_struct.mmap_lock",
    counter_total: "percpu_counter.count" optional,
    counter_parts: "percpu_counter.counters" optional,
    per_cpu_array_values: "bpf_array.pptrs",
    table_open: "fdtable.open_fds",
    mounts_count: "mnt_namespace.nr_mounts" | "mnt_namespace.mounts",
    inode_private: "inode.i_private",
    css_set_unified: "css_set.dfl_cgrp",
    css_set_controllers: "css_set.subsys" optional,
    css_set_links: "css_set.cgrp_links",
    link_in_css_set: "cgrp_cset_link.cgrp_link",
    link_cgroup: "cgrp_cset_link.cgrp",
    cgroup_root: "cgroup.root",
    cgroup_root_name: "cgroup_root.name",
    css_cgroup: "cgroup_subsys_state.cgroup",
    cgroup_node: "cgroup.kn",
    node_parent: "kernfs_node.__parent" | "kernfs_node.parent",
    node_name: "kernfs_node.name",
    node_id: "kernfs_node.id",
    cache_size: "kmem_cache.size",
    socket_sock: "socket.sk",
    sock_family: "sock.__sk_common.skc_family",
    socket_file: "socket.file",
    sock_socket: "sock.sk_socket",
    sock_received: "sock.sk_receive_queue",
    buffer_control: "sk_buff.cb",
    buffer_data: "sk_buff.data",
    netlink_sender: "netlink_skb_parms.sk",
    netlink_group: "netlink_skb_parms.dst_group",
    filename_text: "filename.name",
    iterator_link_type: "bpf_link.type",
    memory_arguments: "mm_struct.arg_start",
    memory_arguments_end: "mm_struct.arg_end",
    memory_auxiliary_vector: "mm_struct.saved_auxv",
    sock_protocol: "sock.sk_protocol",
    perf_event_task: "perf_event.hw.target",
}
