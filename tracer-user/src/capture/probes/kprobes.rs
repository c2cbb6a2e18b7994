//! The functions to which a kprobe.multi program is attached.

use std::ffi::CString;

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::{functions, sys::Targets};

/// The functions of one link, each with its cookie.
pub struct Sites {
    pub targets: Targets,
    pub cookies: Vec<u64>,
}

impl Sites {
    pub fn by_name(functions: &[(impl AsRef<str>, u8)]) -> Result<Self> {
        let names = functions.iter().map(|(name, _)| CString::new(name.as_ref()));
        let cookies = functions.iter().map(|&(_, cookie)| cookie.into()).collect();
        Ok(Self { targets: Targets::Names(names.collect::<Result<_, _>>()?), cookies })
    }
}

/// The addresses of the functions that tracer hooks.
pub struct Addresses(HashMap<&'static str, u64>);

impl Addresses {
    pub fn read() -> Result<Self> {
        // There are a hundred thousand symbols, so none is copied.
        let symbols =
            std::fs::read_to_string("/proc/kallsyms").context("cannot read /proc/kallsyms")?;
        let mut names: foldhash::HashSet<_> = functions::all().map(|it| it.name.as_str()).collect();
        let parse_line = |line: &str| {
            let (address, rest) = line.split_once(' ')?;
            Some((
                names.take(rest.get(2..)?)?,
                u64::from_str_radix(address, 16).ok().filter(|&it| it != 0)?,
            ))
        };
        Ok(Self(symbols.lines().filter_map(parse_line).collect()))
    }

    /// Until Linux 6.14, a link has two return hooks for each CPU and listed function, and a call that finds
    /// none free is not seen. So the last function is repeated, until `call_count` calls can be in flight.
    pub fn get_sites(&self, functions: &[(&str, u8)], call_count: usize) -> Result<Sites> {
        let find_site =
            |&(name, cookie): &(&str, u8)| Some((*self.0.get(name)?, u64::from(cookie)));
        let mut sites: Vec<_> = functions.iter().map(find_site).collect::<Option<_>>().context(
            "this kernel has too few return hooks unless tracer can read the addresses in /proc/kallsyms",
        )?;
        let cpu_count = aya::util::nr_cpus().map_err(|(_, error)| error)?.get() as usize;
        let last = *sites.last().context("no function to hook")?;
        sites.resize(sites.len().max(call_count / (2 * cpu_count)), last);
        let (addresses, cookies) = sites.into_iter().unzip();
        Ok(Sites { targets: Targets::Addresses(addresses), cookies })
    }
}

/// The addresses are 0 if tracer may not see them.
pub fn kernel_symbols() -> Result<std::collections::BTreeMap<u64, String>> {
    aya::util::kernel_symbols().context("cannot read /proc/kallsyms")
}
