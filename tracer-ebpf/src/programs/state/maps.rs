//! The maps that every stage uses. Each other map is declared beside its user.

use core::{ffi::c_void, mem::MaybeUninit, ops::ControlFlow, ptr};

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC},
    btf_maps::{Array, HashMap},
    helpers::generated::bpf_for_each_map_elem,
    macros::btf_map,
};
use tracer_ebpf::{
    control::{Control, LossCause},
    slot::{Slot, SlotIndex},
};

pub const MAPPED: usize = BPF_F_MMAPABLE as usize;
pub const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;
pub const SIZED_BY_LOADER: usize = 1;

pub const IF_ABSENT: u64 = 1;

#[btf_map]
static CONTROL: Array<Control, 1, MAPPED> = Array::new();

/// The loader links this to the one element of [`CONTROL`]. A lookup would cost each call instructions,
/// and the verifier a copy of the whole program.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".bss.control")]
static CONTROL_ELEMENT: MaybeUninit<Control> = MaybeUninit::zeroed();

#[btf_map]
static SLOTS: Array<Slot, SIZED_BY_LOADER, MAPPED> = Array::new();

#[inline(always)]
pub fn control() -> &'static Control {
    // SAFETY: any bytes are a `Control`.
    unsafe { CONTROL_ELEMENT.assume_init_ref() }
}

#[inline(always)]
pub fn slot(index: SlotIndex) -> Option<&'static Slot> {
    SLOTS.get(index.0)
}

#[inline(always)]
pub fn count(cause: LossCause) {
    count_many(cause, 1);
}

#[inline(always)]
pub fn count_many(cause: LossCause, count: u64) {
    control().counters.losses[cause as usize].add(count);
}

/// Calls `visit` with each key and value of a hash map, until it breaks. It may remove the entry.
// Inlined, calls on two maps can become one instruction, which older verifiers refuse.
#[inline(never)]
pub fn for_each<K, V, F, const MOST: usize, const FLAGS: usize>(
    map: &'static HashMap<K, V, MOST, FLAGS>,
    mut visit: F,
) where
    F: FnMut(&K, &V) -> ControlFlow<()>,
{
    extern "C" fn step<K, V, F>(_: *mut c_void, key: &K, value: &V, visit: &mut F) -> u64
    where
        F: FnMut(&K, &V) -> ControlFlow<()>,
    {
        visit(key, value).is_break().into()
    }
    let (map, step) = (ptr::from_ref(map).cast_mut().cast(), step::<K, V, F> as *mut c_void);
    // SAFETY: the helper hands the context back to `step`, and only during this call.
    unsafe { bpf_for_each_map_elem(map, step, ptr::from_mut(&mut visit).cast(), 0) };
}
