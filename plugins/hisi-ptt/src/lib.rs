//! hwtrace decoder for HiSilicon PCIe Tune and Trace.
