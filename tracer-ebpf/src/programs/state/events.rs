//! The ring buffers to the loader.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    btf_maps::RingBuf,
    helpers::generated::bpf_ringbuf_query,
    macros::btf_map,
};
use tracer_ebpf::event::{Event, Tagged};

use super::{maps, maps::SIZED_BY_LOADER};

pub const NO_WAKEUP: u64 = BPF_RB_NO_WAKEUP as u64;
pub const WAKEUP: u64 = BPF_RB_FORCE_WAKEUP as u64;

const EVENT_BYTES: usize = 1 << 19;

#[btf_map]
pub static EVENTS: RingBuf<u64, EVENT_BYTES> = RingBuf::new();

#[btf_map]
pub static SAMPLES: RingBuf<u64, SIZED_BY_LOADER> = RingBuf::new();

/// What it holds means nothing. It wakes the loader, which then looks at [`maps::control`].
#[btf_map]
static WAKEUPS: RingBuf<u64, SIZED_BY_LOADER> = RingBuf::new();

/// Sends an event, of which `fill` must set all that the loader reads. Says whether there was room.
#[inline(always)]
pub fn send<T: Event + 'static, const BYTES: usize>(
    ring: &RingBuf<u64, BYTES>,
    flags: u64,
    fill: impl FnOnce(&mut T),
) -> bool {
    let Some(mut entry) = ring.reserve_untyped::<Tagged<T>>(0) else { return false };
    // SAFETY: events are plain integers, so whatever the ring held before is a value.
    let tagged = unsafe { &mut *entry.as_mut_ptr() };
    tagged.tag = T::TAG;
    fill(&mut tagged.event);
    entry.submit(flags);
    true
}

#[inline(always)]
pub fn wake_loader() {
    // If the ring is full, the loader has been woken already.
    let _ = WAKEUPS.output_untyped::<u64>(&0, WAKEUP);
}

/// The loader ignores what this sends.
#[inline(always)]
pub fn request_drain() {
    let _ = EVENTS.output_untyped::<u64>(&0, WAKEUP);
}

#[inline(always)]
pub fn events_are_piling_up() -> bool {
    // SAFETY: the map is a ring buffer.
    let queued = unsafe {
        bpf_ringbuf_query((&raw const EVENTS).cast_mut().cast(), BPF_RB_AVAIL_DATA.into())
    };
    queued > EVENT_BYTES as u64 / 4
}

/// The flags with which to send an event. The loader comes by every second, and is woken sooner only
/// when room runs short.
#[inline(always)]
pub fn wakeup() -> u64 {
    let counters = &maps::control().counters;
    if events_are_piling_up() || counters.slots_in_use.get() > counters.wake_above.get() {
        WAKEUP
    } else {
        NO_WAKEUP
    }
}
