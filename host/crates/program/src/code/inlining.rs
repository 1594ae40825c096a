//! The frames at an address, as text.

use super::SourceFrame;

/// The calls that were inlined to give the first of `frames`, the innermost first.
pub fn inlining(frames: &[SourceFrame]) -> Option<String> {
    let call = |[callee, caller]: &[SourceFrame; 2]| {
        format!("{} inlined at {}", callee.function.as_deref().unwrap_or("?"), position(caller))
    };
    (frames.len() > 1).then(|| Vec::from_iter(frames.array_windows().map(call)).join(", in "))
}

/// A frame's line, after the base name of its file.
pub fn position(frame: &SourceFrame) -> String {
    let file = frame.file.as_deref().and_then(|file| file.rsplit('/').next());
    format!("{}:{}", file.unwrap_or("?"), frame.line)
}
