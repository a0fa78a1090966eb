//! The store by itself, on real files.

mod cluster_log;
mod fixture;
mod lanes;
mod manifest;
mod merges;
mod own_log;
mod spare_runs;
