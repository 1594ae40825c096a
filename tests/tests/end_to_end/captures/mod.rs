//! Whole captures that other tools made, against their known answers.

mod board;
mod standard;
