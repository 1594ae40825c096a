//! Trace synthesiser, end-to-end tests and benchmarks for hwtrace.
