//! hwtrace decoder for Arm CoreSight instruction trace.
