//! Watches that fail, hang, or outlive a restore of etcd.
