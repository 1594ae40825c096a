fn main() -> std::process::ExitCode {
    keep_freed_memory();
    hwtrace::cli::main()
}

/// Batches are freed and allocated by the megabyte. By default glibc returns each to the kernel
/// and faults it in again, which can cost as much as the decode.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
    }
}
