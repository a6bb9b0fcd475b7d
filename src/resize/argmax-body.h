// The rule of an argmax, for a vector of outputs or for one. It has no guard: each namespace that
// supplies the operations of `core/scalar.h` includes it.

/// Whether a channel's value takes the lead. A NaN beats any number, and a tie goes to the lower
/// channel.
template <class V>
VOXLANE_LANEWISE auto takes_lead(V value, V channel, V lead, V leader) {
  const auto at_least = Or(value >= lead, IsNaN(value));
  const auto no_more = Or(value <= lead, IsNaN(lead));
  return Or(And(at_least, channel < leader), Not(no_more));
}
