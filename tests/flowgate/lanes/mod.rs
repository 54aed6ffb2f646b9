//! Lanes that the settings add.

mod celery;
mod partitions;
mod plain;
mod runs;
mod settings;
mod symfony;
