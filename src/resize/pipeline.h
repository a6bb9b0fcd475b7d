#pragma once

#include <variant>

#include "resize/resampler.h"
#include "voxlane/spline_filter.h"

namespace voxlane::resizing {

/// Where a step finds a tensor: some elements into an operand, into shared memory, or at the fill.
struct Place {
  enum Base : std::uint8_t { source, target, shared, fill };

  Base base;
  int64_t offset = 0;
};

/// What stands behind the plans that work from tables: a few steps from one tensor to another, with
/// at most one float tensor between them.
class Pipeline : public Operation {
 public:
  enum Operand : std::uint8_t { source, target };

  size_t table_bytes() const override;

 protected:
  using Operation::Operation;

  /// Reserves shared memory for a dense tensor, and returns it as `add_input` would.
  TensorDesc share(const TensorDesc& desc);

  void add_step(Problem problem, Place from = {Place::source}, Place to = {Place::target});
  /// From the source to shared memory.
  void add_step(const SplineFilter& prefilter);
  /// From shared memory to the target.
  void add_step(const SplineFilterBackward& prefilter);
  /// Fills what lies outside a region of the target.
  void add_fill(const Problem& problem, const Region& inside);

  /// Gives a failed allocation of tables the operator's name.
  template <class Call>
  void making_tables(int64_t outputs, const Call& call) const {
    try {
      call();
    } catch (const std::bad_alloc&) {
      throw OutOfMemory(
          text(name(), ": no memory for the taps of an axis of ", outputs, " outputs"));
    }
  }

 private:
  struct Step {
    std::variant<Resampler, Plan> work;
    Place from;
    Place to;
  };

  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  std::vector<Step> steps_;
  double fill_ = 0;
};

}  // namespace voxlane::resizing
