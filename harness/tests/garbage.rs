//! Owner graphs and the garbage collector.
