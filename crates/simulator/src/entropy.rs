//! Makes every random number in the process follow from one seed.
//!
//! tokio, openraft and the standard hash maps each seed themselves from the C library's `getrandom`. This program has a
//! function of that name, which the linker prefers. Since they also count how often they have done so, each seed is run
//! by a process of its own.

use std::sync::atomic::{AtomicU64, Ordering};

use xxhash_rust::xxh3::xxh3_64;

static COUNTER: AtomicU64 = AtomicU64::new(0);

pub fn seed(seed: u64) {
    COUNTER.store(xxh3_64(&seed.to_le_bytes()), Ordering::Relaxed);
}

#[expect(unsafe_code, reason = "it stands in for a C function")]
#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, _flags: u32) -> isize {
    for offset in 0..length {
        let byte = xxh3_64(&COUNTER.fetch_add(1, Ordering::Relaxed).to_le_bytes()) as u8;
        // SAFETY: the caller passes a buffer of this length.
        unsafe { buffer.add(offset).write(byte) };
    }
    length as isize
}
