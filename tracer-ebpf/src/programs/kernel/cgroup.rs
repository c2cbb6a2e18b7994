//! What the programs read of cgroups.

use tracer_ebpf::{hash_pair, layout::ABSENT, source::word, target::CgroupKey};

use super::{config::offset, helpers::global_function, memory::Address, task::Task};

/// A cgroup's `struct kernfs_node`.
#[derive(Clone, Copy)]
pub struct Cgroup(pub Address);

impl Cgroup {
    /// The caller's cgroup in v2. If that is the root, then in systemd's v1 hierarchy, and if that
    /// is too, in the first v1 controller.
    #[inline(always)]
    pub fn of(task: Task) -> Self {
        let set = task.any().0.follow(offset!(task_cgroups));
        let unified = Self(set.follow(offset!(css_set_unified)).follow(offset!(cgroup_node)));
        if unified.has_parent() {
            return unified;
        }
        let of_systemd = Self(Address(systemd_v1_cgroup(set.0)));
        if of_systemd.has_parent() {
            return of_systemd;
        }
        if offset!(css_set_controllers) == ABSENT {
            return unified;
        }
        Self(
            set.follow(offset!(css_set_controllers))
                .follow(offset!(css_cgroup))
                .follow(offset!(cgroup_node)),
        )
    }

    #[inline(always)]
    fn has_parent(self) -> bool {
        !self.0.follow(offset!(node_parent)).is_null()
    }

    /// It fits in a [`tracer_ebpf::target::TargetId`].
    #[inline(always)]
    pub fn key(self) -> CgroupKey {
        CgroupKey(hash_pair(self.0.0, self.0.read(offset!(node_id))) >> 3)
    }
}

global_function! {
    /// Gives 0 if the `struct css_set` is in no hierarchy named "systemd".
    fn systemd_v1_cgroup(set: u64) {
        const MAX_HIERARCHIES: u32 = 20;
        let head = Address(set).plus(offset!(css_set_links));
        let mut link = head;
        for _ in 0..MAX_HIERARCHIES {
            link = link.follow(0);
            let cgroup = link.container(offset!(link_in_css_set)).follow(offset!(link_cgroup));
            if link != head && cgroup.follow(offset!(cgroup_root)).read::<u64>(offset!(cgroup_root_name)) == word(b"systemd") {
                return cgroup.follow(offset!(cgroup_node)).0;
            }
        }
        0
    }
}
