//! Argo CD, Argo Rollouts, OpenKruise and owning operators, replayed from what they write.
