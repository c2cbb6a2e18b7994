//! Loads the programs. aya makes the maps, but it cannot load a kprobe.multi program, one program for
//! several hooks, or several at once.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
};

use anyhow::{Context, Result, bail};
use aya::{Ebpf, maps::Map};
use aya_obj::Object;

use super::{
    inspect::Kernel,
    object,
    sys::{self, ProgramKind},
};

/// A descriptor for each of the object's maps, by name.
pub struct MapDescriptors(HashMap<String, OwnedFd>);

impl MapDescriptors {
    /// No map may have been taken from `ebpf` yet.
    pub fn of(ebpf: &Ebpf) -> Result<Self> {
        let descriptor = |(name, map): (&str, &Map)| {
            let (Map::Array(data)
            | Map::HashMap(data)
            | Map::LruHashMap(data)
            | Map::PerCpuArray(data)
            | Map::Queue(data)
            | Map::RingBuf(data)
            | Map::Unsupported(data)) = map
            else {
                bail!("the map {name} is of an unexpected kind")
            };
            Ok((name.to_owned(), data.fd().as_fd().try_clone_to_owned()?))
        };
        ebpf.maps().map(descriptor).collect::<Result<_>>().map(Self)
    }
}

/// A second copy of the object, linked to the maps that aya made.
pub struct Linked {
    object: Object,
    btf: OwnedFd,
}

impl Linked {
    pub fn new(descriptors: &MapDescriptors, kernel: &Kernel) -> Result<Self> {
        let mut object =
            Object::parse(object::Object::new(kernel.cast, kernel.session_function_id).bytes())?;
        // Linux 6.1 knows every kind of BTF, and every helper, that aya could rewrite for older kernels.
        let btf = object.fixup_and_sanitize_btf(|| Some(|_| true))?;
        let btf = sys::load_btf(&btf.context("the object has no BTF")?.to_bytes())?;
        let maps = std::mem::take(&mut object.maps);
        let sections = object.functions.keys().map(|&(section, _)| section).collect();
        let placed = maps.iter().filter_map(|(name, map)| {
            // aya makes no section's map mappable, so an array of the same size takes its place.
            let in_its_place = if name == ".bss.control" { "CONTROL" } else { name };
            Some((name.as_str(), descriptors.0.get(in_its_place)?.as_raw_fd(), map))
        });
        object.relocate_maps(placed, &sections)?;
        object.relocate_calls(&sections)?;
        Ok(Self { object, btf })
    }

    pub fn load(&self, name: &str, kind: ProgramKind) -> io::Result<OwnedFd> {
        let program = &self.object.programs[name];
        let function = &self.object.functions[&program.function_key()];
        let load = |log: &mut [u8]| {
            sys::load_program(function, kind, &program.license, self.btf.as_fd(), log)
        };
        // The verifier's log runs to pages, so it is shown only with -v.
        load(&mut []).inspect_err(|_| {
            if log::log_enabled!(log::Level::Debug) {
                let mut log = vec![0; 16 << 20];
                let _ = load(&mut log);
                let log = String::from_utf8_lossy(&log);
                log.trim_end_matches('\0').lines().for_each(|line| log::debug!("{line}"));
            }
        })
    }
}
