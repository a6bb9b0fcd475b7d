#pragma once

#include <bit>
#include <utility>

#include "arguments.h"
#include "host.h"

namespace voxlane::python {

/// voxlane.Error.
nb::handle error_type();
/// Turns the exception that is being handled into Python's.
void raise_in_python();

inline constexpr int max_operands = 5;

/// While it lives, it notes the plans that this thread's calls run.
class Witness {
 public:
  struct Run {
    Plan plan;
    /// In the plan's order, which starts with the inputs. None for a result that is not computed.
    std::vector<nb::object> operands;
    int inputs;
  };

  Witness() = default;
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() { innermost = outer_; }

  const std::vector<Run>& runs() const { return runs_; }

 private:
  friend class Call;
  static inline thread_local std::vector<Run>* innermost = nullptr;

  std::vector<Run> runs_;
  std::vector<Run>* outer_ = std::exchange(innermost, &runs_);
};

/// One call of one operator, on the device of its first array. Python passes the inputs by
/// position, and all else by name.
class Call {
 public:
  /// Takes the arguments as Python's vectorcall passes them.
  Call(const Host& host, const char* subject, PyObject* const* values, Py_ssize_t inputs,
       PyObject* names);

  Argument operator[](const char* name);
  /// Nothing for None.
  std::optional<DType> dtype(const char* name);

  // These declare the operands: the inputs, by the plan's names for them, and then the results.
  const TensorDesc& input(const char* name);
  /// The array in `out` if there is one, or else the type in `dtype` if there is that.
  const OutputDesc& output();
  /// The same for each of two results, whose `out` is a pair.
  const OutputDesc& output_of_pair();

  const Array& operand(int place) const { return operands_[place].array; }
  Tuning tuning() const;

  /// Has the host allocate the results that the caller did not bring, runs the plan without the
  /// GIL, and returns its result or its pair of them. One that is not computed is None.
  nb::object run(const Plan& plan);

 private:
  struct Option {
    std::string_view name;
    nb::handle value;
  };
  struct Operand {
    const char* name = nullptr;
    Array array;
  };

  OutputDesc& add(const char* name, nb::handle array, bool is_output);

  const Host& host_;
  const char* subject_;
  std::span<PyObject* const> inputs_;
  /// Those that are yet to be read come first.
  std::array<Option, 16> options_;
  int option_count_ = 0;
  int unread_ = 0;
  std::array<Operand, max_operands> operands_;
  int operand_count_ = 0;
};

/// Makes `Body` a method of Host, whose errors start with `subject`. nanobind would first pack the
/// arguments into a tuple and a dictionary, which shows in the time of a small call.
template <nb::object (*Body)(Call&)>
void define_method(nb::handle host_type, const char* name, const char* subject) {
  static const char* const kept_subject = subject;
  const auto method = [](PyObject* self, PyObject* const* values, Py_ssize_t inputs,
                         PyObject* names) -> PyObject* {
    try {
      Call call(nb::cast<const Host&>(nb::handle(self)), kept_subject, values, inputs, names);
      return Body(call).release().ptr();
    } catch (const std::exception&) {
      raise_in_python();
      return nullptr;
    }
  };
  static PyMethodDef definition{name, std::bit_cast<PyCFunction>(+method),
                                METH_FASTCALL | METH_KEYWORDS, nullptr};
  host_type.attr(name) =
      nb::steal(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(host_type.ptr()), &definition));
}

}  // namespace voxlane::python
