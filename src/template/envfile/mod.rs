//! Env files: reading them, and writing them for each kind of reader.
