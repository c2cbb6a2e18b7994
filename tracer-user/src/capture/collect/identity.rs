//! Makes sense of the paths that the kernel side sends: executables, cgroups, units and containers.

use std::time::Duration;

use foldhash::HashMap;
use tracer_ebpf::{
    event::{CgroupPath, CommandLine, ProcessInfo, ReversedPath},
    slot::ProcessKey,
    target::CgroupKey,
};

use super::scripts::Script;
use crate::{
    os::host,
    recording::{Name, Origin},
};

/// The kernel side names a cgroup again about every minute for as long as it comes up.
const CGROUP_MEMORY: Duration = Duration::from_secs(150);

/// What is known of a program from its first query.
#[derive(Default)]
pub struct ProcessMetadata {
    pub origin: Origin,
    pub script: Option<Script>,
    /// The CPU time that its process had used before the recording.
    pub earlier_cpu_ns: Option<u64>,
}

#[derive(Default)]
pub struct MetadataCache {
    /// Each waits for its program's next event.
    scripts: HashMap<ProcessKey, Script>,
    cgroups: HashMap<CgroupKey, (Name, Duration)>,
}

impl MetadataCache {
    pub fn learn_cgroup(&mut self, event: &CgroupPath, now: Duration) {
        self.cgroups.insert(event.cgroup, (text_of(&event.path).into(), now));
    }

    pub fn learn_script(&mut self, event: &CommandLine) {
        self.scripts.extend(Script::in_event(event).map(|script| (event.process, script)));
    }

    pub fn forget_old(&mut self, now: Duration) {
        // Only dropped events leave any for long.
        if self.scripts.len() > 1000 {
            self.scripts.clear();
        }
        self.cgroups.retain(|_, (_, learnt_at)| now.saturating_sub(*learnt_at) < CGROUP_MEMORY);
    }

    pub fn cgroup(&self, key: CgroupKey) -> Option<&Name> {
        self.cgroups.get(&key).map(|(path, _)| path)
    }

    pub fn describe_process(
        &mut self,
        info: &ProcessInfo,
        recording_began: Duration,
    ) -> ProcessMetadata {
        let is_older = Duration::from_nanos(info.started_ns) < recording_began;
        ProcessMetadata {
            origin: self.origin(info),
            script: self.scripts.remove(&info.process),
            earlier_cpu_ns: Some(if is_older { info.cpu_ns } else { 0 }),
        }
    }

    fn origin(&self, info: &ProcessInfo) -> Origin {
        Origin {
            uid: Some(info.uid),
            executable: Some(text_of(&info.executable)).filter(|path| path != "/").map(Into::into),
            inner_pid: Some(info.inner_pid),
            may_use_perf: host::allows_perf_events(info.capabilities)
                .map(|is_allowed| is_allowed && info.seccomp_mode == 0),
            ..self.cgroup(info.cgroup).map(in_cgroup).unwrap_or_default()
        }
    }
}

fn text_of(path: &ReversedPath) -> String {
    let names = String::from_utf8_lossy(path.text.get(..path.length as usize).unwrap_or_default());
    let names: Vec<_> = names.rsplit('\0').filter(|name| !matches!(*name, "" | "/")).collect();
    format!("{}/{}", if path.is_whole == 0 { "…" } else { "" }, names.join("/"))
}

/// What the container runtimes and systemd put in a cgroup's path. The innermost of each counts.
fn in_cgroup(path: &Name) -> Origin {
    const RUNTIMES: [(&str, &str); 6] = [
        ("docker-", "docker"),
        ("cri-containerd-", "containerd"),
        ("nerdctl-", "containerd"),
        ("crio-", "cri-o"),
        ("libpod-payload-", "podman"),
        ("libpod-", "podman"),
    ];
    let is_id = |id: &str| id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mut origin = Origin { cgroup: Some(path.clone()), ..Origin::default() };
    let mut parent = "";
    for part in path.raw().split('/') {
        if part.ends_with(".service") || part.ends_with(".scope") {
            origin.unit = Some(part.into());
        }
        let name = part
            .trim_suffix(".scope")
            .trim_suffix(".slice")
            .replace(":cri-containerd:", "/cri-containerd-");
        for name in name.split('/').map(|name| name.trim_suffix(".slice")) {
            let prefixed = RUNTIMES
                .iter()
                .find_map(|(prefix, runtime)| Some((name.strip_prefix(prefix)?, Some(*runtime))));
            let (id, runtime) =
                prefixed.unwrap_or((name, (parent == "docker").then_some("docker")));
            if is_id(id) {
                (origin.container, origin.runtime) = (Some(id.into()), runtime.map(Into::into));
            }
            let pod = name.rsplit_once("pod").map(|(_, uid)| uid.replace('_', "-"));
            let is_uid = |uid: &String| {
                uid.len() >= 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
            };
            if let Some(uid) = pod.filter(is_uid).filter(|_| path.raw().contains("kubepods")) {
                origin.pod = Some(uid.into());
            }
        }
        let is_in_lxc = matches!(parent, "lxc" | "lxc.payload");
        if let Some(name) = part.strip_prefix("lxc.payload.").or(is_in_lxc.then_some(part)) {
            (origin.container, origin.runtime) = (Some(name.into()), Some("lxc".into()));
        }
        parent = part;
    }
    origin
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_layout_gives_the_container() {
        let id = "0123456789abcdef".repeat(4);
        let pod = "1b2c3d4e-0000-4000-8000-123456789abc";
        let pod_slice = format!("kubepods-burstable-pod{}.slice", pod.replace('-', "_"));
        for (path, runtime, is_in_pod) in [
            (format!("/system.slice/docker-{id}.scope"), Some("docker"), false),
            (format!("/docker/{id}"), Some("docker"), false),
            (format!("/machine.slice/libpod-{id}.scope/container"), Some("podman"), false),
            (format!("/default/{id}"), None, false),
            (format!("/kubepods/burstable/pod{pod}/{id}"), None, true),
            (
                format!("/kubepods.slice/{pod_slice}/cri-containerd-{id}.scope"),
                Some("containerd"),
                true,
            ),
            (format!("/kubepods.slice/{pod_slice}/crio-{id}.scope"), Some("cri-o"), true),
            (
                format!("/system.slice/containerd.service/{pod_slice}:cri-containerd:{id}"),
                Some("containerd"),
                true,
            ),
        ] {
            let origin = in_cgroup(&path.as_str().into());
            let expected =
                (Some(id.as_str().into()), runtime.map(Name::from), is_in_pod.then(|| pod.into()));
            assert_eq!((origin.container, origin.runtime, origin.pod), expected, "{path}");
        }
    }

    #[test]
    fn a_monitor_beside_a_container_is_a_unit_and_no_container() {
        let unit = format!("crio-conmon-{}.scope", "a".repeat(64));
        let origin = in_cgroup(&format!("/user@0.service/{unit}").into());
        assert_eq!((origin.unit, origin.container), (Some(unit.into()), None));
    }

    #[test]
    fn damaged_names_never_panic() {
        crate::os::fuzz::check("java\0bin\0usr\0", |names| {
            let mut text = [0; _];
            text[..names.len()].copy_from_slice(names.as_bytes());
            let length = names.bytes().map(u32::from).min().unwrap_or(u32::MAX).saturating_add(13);
            text_of(&ReversedPath { length, is_whole: 1, text }).starts_with("/usr/")
        });
    }

    #[test]
    fn a_damaged_path_never_panics() {
        let path = format!("/kubepods/pod{}/crio-{}.scope", "1".repeat(32), "a".repeat(64));
        crate::os::fuzz::check(&path, |path| in_cgroup(&path.into()).container.is_some());
    }
}
