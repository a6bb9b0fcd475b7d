#pragma once

#include <mutex>
#include <vector>

#include "c_api/arguments.h"

/// A plan of any operator, with what a run must check and a C++ caller need not pass: that each
/// tensor is the one that was planned for.
struct VoxlanePlan : voxlane::c_api::Arguments {
 public:
  using TensorDesc = voxlane::TensorDesc;

  explicit VoxlanePlan(const char* name) : Arguments(name) {}

  // These declare the tensors, in the order in which `run` takes them. An input has the plan's
  // name.
  TensorDesc input(const char* name, const VoxlaneTensor* tensor);
  /// Without a tensor, the plan will choose the layout.
  voxlane::OutputDesc result(const char* name, const VoxlaneTensor* tensor);
  TensorDesc required_result(const char* name, const VoxlaneTensor* tensor);
  voxlane::Gradient gradient(const char* name, const VoxlaneTensor* tensor);

  /// For the device of the tensors.
  voxlane::Tuning tuned(const VoxlaneTuning* given) const;

  void hold(const voxlane::Plan& plan);
  const voxlane::Plan& plan() const { return plan_.value(); }
  const char* description() const;
  VoxlaneTensor describe_result(std::size_t index) const;
  void run(const VoxlaneTensor* const* tensors, std::size_t count,
           const VoxlaneRunContext* context) const;

 private:
  struct Operand {
    const char* name;
    /// Missing for a result that is not computed.
    voxlane::OutputDesc desc;
    /// Among the plan's own operands.
    int index = 0;
  };

  void check_device(const char* name, VoxlaneDevice given) const;
  void* address_of(const Operand& operand, const VoxlaneTensor* tensor) const;

  std::vector<Operand> operands_;
  std::size_t inputs_ = 0;
  VoxlaneDevice device_{};
  std::optional<voxlane::Plan> plan_;
  // Written on request, since it takes longer than most plans do.
  mutable std::once_flag described_;
  mutable std::string description_;
};
