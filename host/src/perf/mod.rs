//! Reads the perf.data container.
