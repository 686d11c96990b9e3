//! A tenant's input is bounded, and affects no other tenant.
