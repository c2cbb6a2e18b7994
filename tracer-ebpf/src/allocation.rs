//! Turns the allocators' events during one call into bytes, with each byte counted once.

// From include/linux/gfp_types.h.
const GFP_HIGHMEM: u32 = 1 << 1;
const GFP_MOVABLE: u32 = 1 << 3;
const GFP_IO: u32 = 1 << 6;
const GFP_DIRECT_RECLAIM: u32 = 1 << 10;
const GFP_NOWARN: u32 = 1 << 13;
const GFP_NORETRY: u32 = 1 << 16;
const GFP_COMP: u32 = 1 << 18;

/// An interrupt can neither reclaim nor start I/O, so this keeps its allocations off the task that it
/// interrupted. kvmalloc may ask for only the second.
#[inline(always)]
pub const fn is_by_task(flags: u32) -> bool {
    flags & (GFP_DIRECT_RECLAIM | GFP_IO) != 0
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Allocations {
    /// How often a hook ran, which is taken off the call's latency.
    pub events: u64,
    pub bytes: u64,
    /// One more than the address of a large object that the last event was about; otherwise 0.
    last_large_object: u64,
}

/// An event of kmalloc or of a slab cache.
#[derive(Clone, Copy)]
pub struct Object {
    /// 0 if the allocation failed.
    pub address: u64,
    pub requested_bytes: u64,
    pub allocated_bytes: u64,
    pub flags: u32,
}

impl Allocations {
    #[inline(always)]
    pub fn add_object(&mut self, object: Object, page_bytes: u64) {
        self.events += 1;
        let is_large = object.allocated_bytes > 2 * page_bytes;
        let mark = if is_large { object.address.wrapping_add(1) } else { 0 };
        // Newer kernels report a large object twice. A real second one needs pages first.
        let is_echo = mark != 0 && mark == self.last_large_object;
        self.last_large_object = if is_echo { 0 } else { mark };
        if is_echo {
            return;
        }
        if object.address != 0 {
            self.bytes += object.allocated_bytes;
        } else if object.requested_bytes > page_bytes && object.flags & GFP_NOWARN != 0 {
            // This is kvmalloc, which goes on to vmalloc. That takes most pages in bulk, with no event.
            self.bytes += (object.requested_bytes + page_bytes - 1) & !(page_bytes - 1);
        }
    }

    /// `bytes` is 0 if the allocation failed.
    #[inline(always)]
    pub fn add_pages(&mut self, bytes: u64, flags: u32) {
        const SLAB_REFILL: u32 = GFP_NOWARN | GFP_NORETRY;
        const VMALLOC: u32 = GFP_NOWARN | GFP_HIGHMEM;
        self.events += 1;
        self.last_large_object = 0;
        // Movable pages are the caller's own. The others are counted as objects.
        if flags & (GFP_MOVABLE | GFP_COMP) == 0
            && flags & SLAB_REFILL != SLAB_REFILL
            && flags & VMALLOC != VMALLOC
        {
            self.bytes += bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;
    const KERNEL: u32 = GFP_IO | GFP_DIRECT_RECLAIM;

    enum Event {
        Kmalloc(u64, u64),
        Pages(u64, u32),
    }
    use Event::*;

    fn bytes(events: &[Event]) -> u64 {
        let mut all = Allocations::default();
        for event in events {
            match *event {
                Kmalloc(address, requested_bytes) => {
                    let allocated_bytes = requested_bytes.next_power_of_two();
                    let flags = KERNEL | GFP_NOWARN;
                    all.add_object(
                        Object { address, requested_bytes, allocated_bytes, flags },
                        PAGE,
                    );
                }
                Pages(bytes, flags) => all.add_pages(bytes, KERNEL | flags),
            }
        }
        all.bytes
    }

    #[test]
    fn a_large_object_counts_once_whether_it_is_reported_once_or_twice() {
        let (pages, object) = (|| Pages(65536, GFP_COMP), || Kmalloc(7, 65536));
        assert_eq!(bytes(&[pages(), object()]), 65536);
        assert_eq!(bytes(&[pages(), object(), object()]), 65536);
    }

    #[test]
    fn an_address_that_is_freed_and_used_again_counts_again() {
        let (pages, object) = (|| Pages(65536, GFP_COMP), || Kmalloc(7, 65536));
        assert_eq!(bytes(&[pages(), object(), pages(), object()]), 2 * 65536);
        assert_eq!(bytes(&[Kmalloc(7, 8192), Kmalloc(7, 8192)]), 2 * 8192);
    }

    #[test]
    fn kvmalloc_that_falls_back_to_vmalloc_counts_its_pages_once() {
        let (failure, page) = (|| Kmalloc(0, 5 << 20 | 1), Pages(PAGE, GFP_NOWARN | GFP_HIGHMEM));
        assert_eq!(bytes(&[failure(), failure(), page]), (5 << 20) + PAGE);
    }

    #[test]
    fn only_the_kernels_own_whole_pages_count_as_pages() {
        let others = [Pages(PAGE, GFP_MOVABLE), Pages(PAGE, GFP_NOWARN | GFP_NORETRY)];
        assert_eq!(
            (bytes(&[Pages(PAGE, 0)]), bytes(&others), bytes(&[Kmalloc(0, 64)])),
            (PAGE, 0, 0)
        );
    }
}
