//! A ticket shop that cancels unpaid orders on time. Start reading at [`shop`].
//!
//! [`provider`] and [`demo`] only set the stage; a real shop needs neither.

pub mod api;
pub mod demo;
pub mod orders;
pub mod payments;
pub mod provider;
pub mod settings;
pub mod shop;
pub mod timers;
pub mod worker;
