#include "c_api/handle.h"

using voxlane::OutputDesc;
using voxlane::TensorDesc;

namespace {

constexpr int max_operands = 5;

class LentExecutor final : public voxlane::Executor {
 public:
  explicit LentExecutor(const VoxlaneExecutor& lent) : lent_(lent) {}

  int concurrency() const override {
    return static_cast<int>(std::clamp<std::size_t>(lent_.threads, 1, voxlane::max_threads));
  }
  void run(int count, Job job, void* context) override {
    lent_.run(lent_.pool, count, job, context);
  }

 private:
  VoxlaneExecutor lent_;
};

/// A stride that reaches no second element may hold anything, and libraries differ on it.
bool same_elements(const TensorDesc& a, const TensorDesc& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank() && a.elements() > 0; ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace

void VoxlanePlan::check_device(const char* name, VoxlaneDevice given) const {
  const voxlane::Device kind = device(name, given);
  if (kind == device(name, device_) &&
      (kind == voxlane::Device::cpu || given.device_id == device_.device_id)) {
    return;
  }
  refuse(name, " is on device (", given.device_type, ", ", given.device_id, "), expected (",
         device_.device_type, ", ", device_.device_id, ") like the plan's first tensor");
}

TensorDesc VoxlanePlan::input(const char* name, const VoxlaneTensor* tensor) {
  if (inputs_++ == 0) device_ = required(name, tensor).device;
  return required_result(name, tensor);
}

TensorDesc VoxlanePlan::required_result(const char* name, const VoxlaneTensor* tensor) {
  const TensorDesc described = desc(name, tensor);
  check_device(name, tensor->device);
  operands_.push_back({name, described});
  return described;
}

OutputDesc VoxlanePlan::result(const char* name, const VoxlaneTensor* tensor) {
  if (tensor != nullptr && tensor->ndim == VOXLANE_ANY_SHAPE) {
    VoxlaneTensor scalar = *tensor;
    scalar.ndim = 0;
    return voxlane::output_of_type(required_result(name, &scalar).dtype);
  }
  if (tensor != nullptr) return required_result(name, tensor);
  operands_.push_back({name, std::nullopt});
  return std::nullopt;
}

voxlane::Gradient VoxlanePlan::gradient(const char* name, const VoxlaneTensor* tensor) {
  return {.wanted = tensor != nullptr, .desc = result(name, tensor)};
}

voxlane::Tuning VoxlanePlan::tuned(const VoxlaneTuning* given) const {
  return tuning(given, device(operands_[0].name, device_));
}

void VoxlanePlan::hold(const voxlane::Plan& plan) {
  plan_ = plan;
  for (std::size_t place = 0; place < operands_.size(); ++place) {
    Operand& operand = operands_[place];
    operand.index = place < inputs_ ? plan.operand_index(operand.name) : static_cast<int>(place);
    const TensorDesc* planned = plan.operand_desc(operand.index);
    operand.desc = planned != nullptr ? OutputDesc(*planned) : std::nullopt;
  }
}

const char* VoxlanePlan::description() const {
  std::call_once(described_, [this] { description_ = plan().describe(); });
  return description_.c_str();
}

VoxlaneTensor VoxlanePlan::describe_result(std::size_t index) const {
  const std::size_t results = operands_.size() - inputs_;
  if (index >= results) refuse("index is ", index, ", expected less than ", results);
  const Operand& operand = operands_[inputs_ + index];
  if (!operand.desc) refuse(operand.name, " is not computed, expected a result that was planned");
  return voxlane::c_api::tensor_of(*operand.desc, device_);
}

void* VoxlanePlan::address_of(const Operand& operand, const VoxlaneTensor* tensor) const {
  if (!operand.desc) return nullptr;
  const TensorDesc given = desc(operand.name, tensor);
  check_device(operand.name, tensor->device);
  if (!same_elements(given, *operand.desc)) {
    refuse(operand.name, " is ", given, ", expected ", *operand.desc, " as planned");
  }
  if (tensor->byte_offset > std::uint64_t{1} << 60) {
    refuse(operand.name, ".byte_offset is ", tensor->byte_offset, ", expected at most 2^60");
  }
  auto* const data = static_cast<std::byte*>(tensor->data);
  return data != nullptr ? data + tensor->byte_offset : nullptr;
}

void VoxlanePlan::run(const VoxlaneTensor* const* tensors, std::size_t count,
                      const VoxlaneRunContext* context) const {
  required("tensors", tensors);
  if (count > operands_.size()) refuse("count is ", count, ", expected ", operands_.size());
  std::array<const void*, max_operands> data{};
  for (std::size_t place = 0; place < operands_.size(); ++place) {
    const Operand& operand = operands_[place];
    data[operand.index] = address_of(operand, place < count ? tensors[place] : nullptr);
  }

  const VoxlaneRunContext c = context != nullptr ? tagged("context", context) : VoxlaneRunContext{};
  if (c.workspace_bytes > 0) required("context.workspace", static_cast<std::byte*>(c.workspace));
  if (c.workspace != nullptr && c.workspace_bytes < plan().workspace_bytes()) {
    refuse("context.workspace_bytes is ", c.workspace_bytes, ", expected at least ",
           plan().workspace_bytes());
  }
  std::optional<LentExecutor> executor;
  if (c.executor != nullptr) {
    executor.emplace(tagged("executor", c.executor));
    required("executor.run", c.executor->run);
  }
  plan().run_operands(std::span(data).first(operands_.size()),
                      {.workspace = {static_cast<std::byte*>(c.workspace), c.workspace_bytes},
                       .executor = executor ? &*executor : nullptr,
                       .stream = c.stream});
}
