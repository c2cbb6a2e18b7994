//! Turns a slot's info into the canonical name of its source.

use foldhash::HashMap;
use strum::VariantArray;
use tracer_ebpf::{
    calls::Call,
    fold::{self, Fold},
    slot::SlotMetadata,
    source::{self, Component, FileName, Filesystem, SourceId, Verb, lists_ids, word},
};

use super::aggregator::SourceKey;
use crate::recording::{About, OTHER};

/// What comes before the dot in the name of a cgroup's own file.
const CONTROLLERS: &[&str] = &[
    "blkio",
    "cgroup",
    "cpu",
    "cpuacct",
    "cpuset",
    "devices",
    "dmem",
    "freezer",
    "hugetlb",
    "io",
    "irq",
    "memory",
    "misc",
    "net_cls",
    "net_prio",
    "notify_on_release",
    "pids",
    "rdma",
    "release_agent",
    "tasks",
];

/// Names each source once, so that all its rows share one copy.
#[derive(Default)]
pub struct Sources(HashMap<SourceId, SourceKey>);

impl Sources {
    pub fn get(&mut self, info: &SlotMetadata) -> SourceKey {
        const MOST: usize = 20_000;
        if self.0.len() >= MOST {
            self.0.clear();
        }
        self.0.entry(info.key.source).or_insert_with(|| source_of(info)).clone()
    }
}

fn source_of(info: &SlotMetadata) -> SourceKey {
    let id = info.key.source;
    let about = match id.about() {
        source::About::Host => About::Host,
        source::About::Caller => About::Caller,
        source::About::Other => About::Other,
    };
    if !id.is_file() {
        return (id.as_call().map_or(OTHER, Call::name).into(), about);
    }
    let (name, is_about_caller) = file_name(&info.file);
    let name = match Verb::VARIANTS.get(usize::from(info.file.verb)) {
        Some(Verb::Read) | None => name,
        Some(Verb::Stat) => format!("stat({name})"),
        Some(Verb::Write) => format!("write({name})"),
        Some(Verb::MapQuery) => format!("PROCMAP_QUERY({name})"),
    };
    (name.into(), if is_about_caller { About::Caller } else { about })
}

/// The name, and whether it reaches the caller's own directory by one of /proc's links.
fn file_name(file: &FileName) -> (String, bool) {
    let bytes: Vec<u8> = file.text.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let text =
        |from: usize, to: usize| String::from_utf8_lossy(bytes.get(from..to).unwrap_or_default());
    let names = text(8 * usize::from(file.names_start), 8 * usize::from(file.names_end));
    let tail = text(file.tail_start.into(), file.tail_end.into());
    let tail: Vec<_> = tail.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let cut = (file.is_whole == 0).then_some("…");
    let names = names.rsplit('\0').filter(|name| !name.is_empty());
    let path: Vec<&str> = cut.into_iter().chain(names).chain(tail.iter().copied()).collect();
    match Filesystem::of_magic(file.magic) {
        Some(Filesystem::Proc) => proc_name(&path),
        Some(Filesystem::Sys) => (folded(Filesystem::Sys, "/sys", &path), false),
        Some(Filesystem::Cgroup) => {
            let is_file = |leaf: &&str| match tail[..] {
                [] => file.is_directory == 0,
                _ => leaf.split('.').next().is_some_and(|prefix| CONTROLLERS.contains(&prefix)),
            };
            (joined("/sys/fs/cgroup/<cgroup>", path.last().copied().filter(is_file)), false)
        }
        None => (OTHER.into(), false),
    }
}

fn proc_name(path: &[&str]) -> (String, bool) {
    let (start, rest, is_link) = match path {
        ["self", rest @ ..] if !rest.is_empty() => ("/proc/<pid>", rest, true),
        ["thread-self", rest @ ..] if !rest.is_empty() => ("/proc/<pid>/task/<tid>", rest, true),
        ["net", _, ..] => ("/proc/<pid>", path, true),
        [pid, rest @ ..] if pid.starts_with(|first: char| first.is_ascii_digit()) => {
            ("/proc/<pid>", rest, false)
        }
        _ => return (folded(Filesystem::Proc, "/proc", path), false),
    };
    let parents = std::iter::once("").chain(rest.iter().copied());
    let canonical = parents.zip(rest).map(|(parent, &name)| match parent {
        "task" => "<tid>",
        "map_files" => "<range>",
        _ if lists_ids(word(parent.as_bytes())) => "<fd>",
        _ if fold_of(Filesystem::Proc, parent, name) == Fold::Interface => "<interface>",
        _ => name,
    });
    (joined(start, canonical), is_link)
}

fn fold_of(filesystem: Filesystem, directory: &str, name: &str) -> Fold {
    let mut words = Component::default();
    words.iter_mut().zip(name.as_bytes().chunks(8)).for_each(|(to, from)| *to = word(from));
    fold::in_directory(
        filesystem,
        word(directory.as_bytes()),
        words[0],
        fold::by_spelling(&words, name.len() as u32),
    )
}

fn folded(filesystem: Filesystem, start: &str, path: &[&str]) -> String {
    let directories = std::iter::once("").chain(path.iter().copied());
    let is_digit = |it: char| it.is_ascii_digit();
    let name = |(directory, &name): (&str, &&str)| match fold_of(filesystem, directory, name) {
        // What is in the root has no directory whose name the kernel side could see.
        _ if directory.is_empty() => name.to_owned(),
        Fold::None => name.to_owned(),
        Fold::Number => [name.split(is_digit).next(), name.rsplit(is_digit).next()]
            .map(Option::unwrap_or_default)
            .join("<n>"),
        Fold::Device => "<device>".into(),
        Fold::Interface => "<interface>".into(),
    };
    directories.zip(path).map(name).fold(start.to_owned(), |path, name| path + "/" + &name)
}

fn joined<'a>(start: &str, parts: impl IntoIterator<Item = &'a str>) -> String {
    parts.into_iter().fold(start.to_owned(), |path, part| path + "/" + part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_in_proc_become_placeholders() {
        for (path, canonical) in [
            ("12/task/13/stat", "/proc/<pid>/task/<tid>/stat"),
            ("thread-self/fdinfo/3", "/proc/<pid>/task/<tid>/fdinfo/<fd>"),
            ("self/map_files/7f00-7f10", "/proc/<pid>/map_files/<range>"),
            ("net/tcp", "/proc/<pid>/net/tcp"),
            ("12/fd", "/proc/<pid>/fd"),
            ("irq/24/smp_affinity", "/proc/irq/<n>/smp_affinity"),
            ("sys/net/ipv6/conf/eth0/mtu", "/proc/sys/net/ipv6/conf/<interface>/mtu"),
            ("sys/net/ipv4/conf/all/tag", "/proc/sys/net/ipv4/conf/all/tag"),
            ("self/net/dev_snmp6/eth0", "/proc/<pid>/net/dev_snmp6/<interface>"),
            ("self", "/proc/self"),
        ] {
            assert_eq!(proc_name(&path.split('/').collect::<Vec<_>>()).0, canonical);
        }
    }

    #[test]
    fn what_a_host_has_many_of_becomes_a_placeholder() {
        for (path, canonical) in [
            (
                "devices/pci0000:00/0000:00:1f.6/net/enp0s31f6/queues/rx-12/rps_cpus",
                "devices/<device>/<device>/net/<interface>/queues/rx-<n>/rps_cpus",
            ),
            ("class/net/br-lan/lower_eth0", "class/net/<interface>/<interface>"),
            (
                "devices/system/cpu/cpu255/cache/index3/size",
                "devices/system/cpu/cpu<n>/cache/index<n>/size",
            ),
            (
                "devices/system/node/node1/memory4096/state",
                "devices/system/node/node<n>/memory<n>/state",
            ),
            ("class/hwmon/hwmon2/temp12_input", "class/hwmon/hwmon<n>/temp<n>_input"),
            ("block/sda/sda1/stat", "block/<device>/<device>/stat"),
            (
                "devices/virtual/nvme/nvme0/nvme0n1/mq/7/cpu_list",
                "devices/virtual/nvme/nvme<n>/<device>/mq/<n>/cpu_list",
            ),
            ("fs/ext4/vda/errors_count", "fs/ext4/<device>/errors_count"),
            (
                "kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
                "kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
            ),
        ] {
            assert_eq!(
                folded(Filesystem::Sys, "", &path.split('/').collect::<Vec<_>>())[1..],
                *canonical
            );
        }
    }

    #[test]
    fn a_damaged_name_never_panics() {
        crate::os::fuzz::check("stat\0\0\0\x0012\0\0\0\0\0\0", |text| {
            let mut words = [0; FileName::WORDS + 8];
            words.iter_mut().zip(text.as_bytes().chunks(8)).for_each(|(to, from)| *to = word(from));
            let end = text.len() as u16;
            let file = FileName {
                magic: 0x9fa0,
                tail_start: end / 2,
                tail_end: end % 16,
                names_start: 0,
                names_end: end,
                is_directory: 0,
                is_whole: 1,
                verb: 0,
                text: words,
            };
            file_name(&file).0.starts_with("/proc/<pid>")
        });
    }
}
