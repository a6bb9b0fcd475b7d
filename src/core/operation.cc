#include "core/operation.h"

#include <chrono>
#include <cstdio>
#include <iomanip>

#include "core/machine.h"
#include "core/workspace.h"

namespace voxlane {
namespace {

Machine resolve(const char* name, const Tuning& tuning) {
  if (tuning.threads < 0 || tuning.threads > max_threads) {
    fail(name, "tuning.threads is ", tuning.threads, ", expected 0 to ", max_threads);
  }
  if (tuning.device > Device::cuda) {
    fail(name, "tuning.device is ", int(tuning.device), ", expected a Device");
  }
  Isa isa = available_isas().front();
  for (const Isa available : available_isas()) {
    if (available <= tuning.max_isa) isa = available;
  }
  const bool given = tuning.cache_bytes > 0;
  const size_t cache =
      given ? std::clamp<size_t>(tuning.cache_bytes, 256, size_t{1} << 28) : l2_cache_bytes();
  return {isa, tuning.threads > 0 ? tuning.threads : get_num_threads(), static_cast<int64_t>(cache),
          static_cast<int64_t>(given ? shared_caches * cache : shared_cache_bytes())};
}

bool spans_overlap(const void* a, Range a_bytes, const void* b, Range b_bytes) {
  const auto apart = static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(b) -
                                          reinterpret_cast<std::uintptr_t>(a));
  return !a_bytes.empty() && !b_bytes.empty() && apart < a_bytes.end - b_bytes.begin &&
         apart > a_bytes.begin - b_bytes.end;
}

Operation::Pointers pointers_to(std::span<const void* const> data) {
  Operation::Pointers pointers{};
  std::ranges::transform(data, pointers.begin(),
                         [](const void* p) { return const_cast<void*>(p); });
  return pointers;
}

/// Whether two tensors at one address have each element in the same place.
bool coincide(const TensorDesc& a, const TensorDesc& b) {
  bool same = a.dtype == b.dtype && a.shape == b.shape;
  for (int axis = 0; same && axis < a.rank(); ++axis) {
    same = a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
  }
  return same;
}

std::byte* aligned(std::byte* workspace) {
  return workspace + -reinterpret_cast<std::uintptr_t>(workspace) % cache_line;
}

}  // namespace

int64_t Machine::tasks_for(double work) const {
  constexpr int tasks_per_thread = 8;
  const double worthwhile = work / (static_cast<double>(cache_bytes) / 16);
  const int most = threads == 1 ? 1 : threads * tasks_per_thread;
  return static_cast<int64_t>(std::clamp<double>(worthwhile, 1, most));
}

Operation::Operation(const char* name, const Tuning& tuning)
    : name_(name),
      machine_(resolve(name, tuning)),
      tuning_(tuning),
      logs_(verbose()),
      backend_(tuning.device == Device::cuda ? &cuda::backend(name) : nullptr) {
  tuning_.threads = machine_.threads;
}

void Operation::check_shape(const char* name, const Dims& shape) const {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) refuse(name, " has shape ", shape, ", expected no negative size");
    count = checked_mul_add(count, std::max<int64_t>(size, 1)).value_or(max_elements + 1);
    if (count > max_elements)
      refuse(name, " has shape ", shape, ", expected at most 2^56 elements");
  }
}

void Operation::expect_shape(const char* name, const Dims& shape, const Dims& expected) const {
  if (shape != expected) refuse(name, " has shape ", shape, ", expected ", expected);
}

void Operation::expect_dtype(const char* name, DType dtype, DType expected) const {
  if (dtype != expected) refuse(name, " has type ", dtype, ", expected ", expected);
}

void Operation::expect_gradient_type(const char* name, DType dtype) const {
  if (!is_float(dtype)) {
    refuse(name, " has type ", dtype, ", expected a float type: only those have gradients");
  }
}

void Operation::expect_real_type(const char* name, DType dtype) const {
  if (is_complex(dtype)) refuse(name, " has type ", dtype, ", expected a real type");
}

void Operation::expect_rounding(Rounding rounding) const {
  if (name_of(rounding) == invalid_name) {
    refuse("rounding is ", int(rounding), ", expected a Rounding");
  }
}

void Operation::expect_cpu(const char* what) const {
  if (on_cuda()) refuse("the device is cuda, expected cpu for ", what);
}

void Operation::expect_cuda_type(const char* name, DType dtype) const {
  if (!is_float(dtype)) refuse(name, " has type ", dtype, ", expected a float type on cuda");
}

void Operation::expect_spatial(const char* name, const Dims& shape, int size_bits) const {
  if (shape.size() < 3 || shape.size() > 5) {
    refuse(name, " has shape ", shape, ", expected (N, C) and 1 to 3 spatial axes");
  }
  for (const int64_t size : tail(shape, 2)) {
    if (size < 1 || size >= int64_t{1} << size_bits) {
      refuse(name, " has shape ", shape, ", expected spatial sizes of at least 1 and below 2^",
             size_bits);
    }
  }
}

TensorDesc Operation::add(Operand operand) {
  TensorDesc desc = operand.desc;
  if (size_of(desc.dtype) == 0)
    refuse(operand.name, " has type code ", int(desc.dtype), ", expected a DType");
  check_shape(operand.name, desc.shape);
  if (desc.strides.size() != desc.rank()) {
    refuse(operand.name, " has strides ", desc.strides, ", expected one per axis of ", desc.shape);
  }
  const std::optional<Range> span = span_of(desc.shape, desc.strides);
  if (!span) {
    refuse(operand.name, " has strides ", desc.strides, ", expected its shape ", desc.shape,
           " to span at most 2^56 elements");
  }
  writes_anything_ |= operand.is_output && operand.wanted && !span->empty();
  operands_[operand_count_++] = operand;
  if (operand.wanted) touches(operand_count_ - 1, desc, 0);

  for (int axis = 0; axis < desc.rank(); ++axis) {
    if (desc.shape[axis] == 1 || span->empty()) desc.strides[axis] = 0;
  }
  return desc;
}

void Operation::touches(int index, const TensorDesc& view, int64_t offset) {
  Operand& operand = operands_[index];
  const int size = size_of(view.dtype);
  const Range span = span_of(view.shape, view.strides).value_or(Range{});
  operand.touched = view;
  operand.offset = offset * size;
  operand.bytes = {(offset + span.begin) * size, (offset + span.end) * size};
}

TensorDesc Operation::add_input(const char* name, const TensorDesc& desc) {
  return add({.name = name, .desc = desc});
}

TensorDesc Operation::add_output(const char* name, const TensorDesc& chosen,
                                 const OutputDesc& given, bool wanted) {
  if (given) {
    expect_dtype(name, given->dtype, chosen.dtype);
    if (given->strides.empty() && given == output_of_type(chosen.dtype))
      return add_output(name, chosen, {}, wanted);
    expect_shape(name, given->shape, chosen.shape);
  }
  const TensorDesc desc =
      add({.name = name, .desc = given.value_or(chosen), .is_output = true, .wanted = wanted});
  if (given && overlaps_itself(desc.shape, desc.strides)) {
    refuse(name, " has shape ", desc.shape, " and strides ", given->strides,
           ", expected no two of its elements to overlap");
  }
  return desc;
}

void Operation::reserve(int64_t tasks, int64_t scratch_bytes) {
  workers_ = static_cast<int>(std::clamp<int64_t>(tasks, workers_, machine_.threads));
  scratch_bytes_ = std::max(scratch_bytes_, round_up(scratch_bytes, cache_line));
  if (scratch_bytes_ > max_elements / workers_) {
    refuse("the workspace is ", scratch_bytes_, " bytes per thread, expected at most 2^56 in all");
  }
}

void Operation::reserve_nested(const Plan& plan) {
  const Operation& inner = plan.operation();
  reserve(inner.workers_, inner.scratch_bytes_);
  nested_bytes_ = std::max(nested_bytes_, inner.shared_bytes_ + inner.nested_bytes_);
}

void Operation::run_nested(const Plan& plan, std::initializer_list<const void*> data,
                           const Team& team) const {
  const Operation& inner = plan.operation();
  if (!inner.writes_anything_) return;
  inner.execute(pointers_to(data), team.nested(inner.workers_, shared_bytes_));
}

size_t Operation::workspace_bytes() const {
  int64_t bytes = writes_anything_ ? shared_bytes_ + nested_bytes_ + workers_ * scratch_bytes_ : 0;
  if (program_) bytes = program_->workspace_bytes();
  return bytes > 0 ? bytes + cache_line : 0;  // Room to align it.
}

std::string Operation::describe() const {
  std::string line = name_;
  for (const Operand& operand : std::span(operands_.data(), operand_count_)) {
    if (operand.wanted) line += text(' ', operand.name, '=', operand.desc);
  }
  line += text(' ', options(), " | ");
  line += program_ ? program_->choices() : (writes_anything_ ? choices() : "kernel=none");
  if (on_cuda()) return text(line, " workspace=", workspace_bytes(), " device=cuda");
  return text(line, " threads=", workers_, " workspace=", workspace_bytes(),
              " isa=", name_of(machine_.isa));
}

void Operation::check_pointers(const Pointers& data, std::span<std::byte> workspace) const {
  if ((on_cuda() || !workspace.empty()) && workspace.size() < workspace_bytes()) {
    refuse("workspace has ", workspace.size(), " bytes, expected at least ", workspace_bytes());
  }
  const Range used{0, workspace.empty() ? 0 : static_cast<int64_t>(workspace_bytes())};
  for (int i = 0; i < operand_count_; ++i) {
    const Operand& operand = operands_[i];
    if (operand.bytes.empty()) continue;
    if (data[i] == nullptr) refuse(operand.name, " is null, expected the data of ", operand.desc);
    const DType dtype = operand.desc.dtype;
    const unsigned alignment = size_of(dtype) / (is_complex(dtype) ? 2 : 1);
    if ((reinterpret_cast<std::uintptr_t>(data[i]) & (alignment - 1)) != 0) {
      refuse(operand.name, " is at ", data[i], ", expected a multiple of ", alignment);
    }
    if (spans_overlap(data[i], operand.bytes, workspace.data(), used)) {
      refuse("workspace overlaps ", operand.name, ", expected separate memory");
    }
    // Inputs are declared first, so this meets every pair that has an output.
    for (int j = 0; operand.is_output && j < i; ++j) {
      const Operand& other = operands_[j];
      if (may_run_in_place_ && data[i] == data[j] && coincide(operand.desc, other.desc)) continue;
      if (spans_overlap(data[i], operand.bytes, data[j], other.bytes) &&
          overlap(data[i], operand.touched, static_cast<std::byte*>(data[j]) + other.offset,
                  other.touched)) {
        refuse(operand.name, " overlaps ", other.name, ", expected separate memory");
      }
    }
  }
}

void Operation::execute_in(std::span<std::byte> workspace, const Pointers& data,
                           Executor* executor) const {
  const BorrowedWorkspace borrowed(name_, workspace.empty() ? workspace_bytes() : 0);
  std::byte* start = workspace.empty() ? borrowed.data() : workspace.data();
  if (workspace_bytes() > 0) start = aligned(start);
  execute(data, Team(executor != nullptr ? *executor : default_executor(), workers_, start,
                     start + shared_bytes_ + nested_bytes_, scratch_bytes_));
}

void Operation::launch(const Pointers& data, const RunContext& context) const {
  std::byte* workspace = workspace_bytes() > 0 ? aligned(context.workspace.data()) : nullptr;
  name_failures([&] { program_->run({data, workspace, context.stream}); });
}

int Operation::index_of(std::string_view operand) const {
  for (int index = 0; index < operand_count_; ++index) {
    if (operand == operands_[index].name) return index;
  }
  refuse("the operand is ", operand, ", expected one that describe() names");
}

const TensorDesc* Operation::desc_if_wanted(int operand) const {
  if (operand < 0 || operand >= operand_count_) {
    refuse("the operand is ", operand, ", expected 0 to ", operand_count_ - 1);
  }
  return operands_[operand].wanted ? &desc(operand) : nullptr;
}

void Operation::run(std::span<const void* const> data, const RunContext& context) const {
  if (std::ssize(data) > operand_count_) {
    refuse("there are ", data.size(), " operands, expected ", operand_count_);
  }
  const Pointers pointers = pointers_to(data);
  check_pointers(pointers, context.workspace);

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = logs_ ? Clock::now() : Clock::time_point();
  if (program_) {
    launch(pointers, context);
  } else if (writes_anything_) {
    execute_in(context.workspace, pointers, context.executor);
  }
  if (logs_) {
    const std::chrono::duration<double, std::milli> time = Clock::now() - start;
    const std::string line = text("voxlane: ", describe(), " | ", std::fixed, std::setprecision(3),
                                  time.count(), " ms\n");
    std::fputs(line.c_str(), stderr);
  }
}

Tuning tuning_for(const RunContext& context) {
  if (context.executor == nullptr) return {};
  return {.threads = std::clamp(context.executor->concurrency(), 1, max_threads)};
}

size_t Plan::workspace_bytes() const { return operation_->workspace_bytes(); }
size_t Plan::table_bytes() const { return operation_->table_bytes(); }
std::string Plan::describe() const { return operation_->describe(); }
int Plan::operand_index(std::string_view name) const { return operation_->index_of(name); }
const TensorDesc* Plan::operand_desc(int index) const { return operation_->desc_if_wanted(index); }

void Plan::run_operands(std::span<const void* const> data, const RunContext& context) const {
  operation_->run(data, context);
}

}  // namespace voxlane
