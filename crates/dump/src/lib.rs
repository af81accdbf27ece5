//! Readers for pg_dump files and Druid's export-metadata folders.
