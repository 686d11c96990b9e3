//! Upgrades from the first release, and the way back.
