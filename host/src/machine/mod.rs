//! The threads and address spaces of the traced machine, versioned by time.
