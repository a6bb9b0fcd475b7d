#pragma once

#include <list>
#include <variant>

#include "resize/slices.h"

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
  /// From the source, through its prefilter and then a problem whose input is the coefficients.
  void add_spline(const TensorDesc& from, const SplineFilterOptions& prefilter, Problem problem,
                  Place to);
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
    template <class... Work>
    Step(Place first, Place second, Work&&... parts)
        : work(std::forward<Work>(parts)...), from(first), to(second) {}

    std::variant<Resampler, Plan, SlicedSpline> work;
    Place from;
    Place to;
  };

  void add_slices(SplineProblem spline, Place from, Place to);
  void run_slices(const SlicedSpline& spline, void* from, void* to, const Team& team) const;

  std::string choices() const override;
  void execute(const Pointers& data, const Team& team) const override;

  std::list<Step> steps_;
  double fill_ = 0;
};

}  // namespace voxlane::resizing
