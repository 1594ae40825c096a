//! hwtrace decoder for the Arm Statistical Profiling Extension.
