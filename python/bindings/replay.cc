#include "replay.h"

#include <deque>

#include "call.h"
#include "gil.h"

namespace voxlane::python {
namespace {

/// A call's tensors, and as a key, all that a plan can know of the call.
class Signature {
 public:
  std::array<nb::handle, max_operands> objects{};
  std::array<const void*, max_operands> data{};
  int tensors = 0;
  bool is_complete = true;

  std::span<const std::int64_t> key() const { return {words_.data(), length_}; }

  [[gnu::always_inline]] void add(std::initializer_list<std::int64_t> words) {
    is_complete &= length_ + words.size() <= words_.size();
    if (!is_complete) return;
    for (const std::int64_t word : words) words_[length_++] = word;
  }

  /// By its letters, since the dispatcher makes a new string for each call.
  void add_string(nb::handle string) {
    std::string_view rest = Argument{"", "", string}.string();
    is_complete &= !rest.empty();
    add({'s', std::ssize(rest)});
    while (!rest.empty()) {
      std::uint64_t word = 0;
      const std::string_view part = rest.substr(0, sizeof word);
      for (const unsigned char letter : part) word = word << 8 | letter;
      add({static_cast<std::int64_t>(word)});
      rest.remove_prefix(part.size());
    }
  }

 private:
  std::array<std::int64_t, 256> words_;
  std::size_t length_ = 0;
};

/// How to run a plan again for other tensors.
struct Recording {
  struct Source {
    /// Of an input: its place among the function's tensors.
    int tensor = -1;
    /// Of a small result: the arguments that allocate it.
    nb::object allocation{};
  };

  std::vector<std::int64_t> key;
  Plan plan;
  int inputs;
  /// One for each of the plan's operands.
  std::vector<Source> sources;
  /// Of all operands together.
  std::int64_t elements = 0;
};

class Replayer {
 public:
  /// `function` takes tensors by position, and numbers, strings, types and lists of these. What it
  /// does may depend on the tensors' data only through its plan. Whatever else it depends on,
  /// leading arguments of other kinds included, `context` must sum up as a number, given the same
  /// arguments; or it returns None, for a call that is not to be replayed. `resolved` promises that
  /// no tensor is lazy. Each replay adds 1 to `handle.routed[name]`, for each of `handles`.
  Replayer(nb::object host, nb::callable function, nb::object context, bool resolved,
           nb::list handles, nb::str name)
      : host_object_(std::move(host)),
        host_(nb::cast<const Host&>(host_object_)),
        tensors_(host_.tensors().value()),
        function_(std::move(function)),
        context_(std::move(context)),
        resolved_(resolved),
        handles_(std::move(handles)),
        name_(std::move(name)) {}

  /// The options may be null.
  nb::object operator()(nb::handle arguments, nb::handle options) {
    Signature call;
    if (!read_call(arguments, options, call)) return apply(function_, arguments, options);
    const auto found = std::ranges::find_if(recordings_, [&](const auto& recording) {
      return std::ranges::equal(recording->key, call.key());
    });
    if (found == recordings_.end()) return record(call, arguments, options);
    try {
      return replay(*std::shared_ptr(*found), call);  // Another thread may drop it meanwhile.
    } catch (const Error&) {                          // The function knows what to do on bad data.
      return apply(function_, arguments, options);
    }
  }

 private:
  static constexpr std::size_t most_recordings = 32;
  static constexpr std::size_t most_table_bytes = 64 << 10;
  /// So few take a microsecond or two, which no other thread could make use of.
  static constexpr std::int64_t most_elements_under_gil = 1024;

  bool read_call(nb::handle arguments, nb::handle options, Signature& call) const {
    if (!context_.is_none()) {
      const nb::object context = apply(context_, arguments, options);
      if (context.is_none()) return false;
      read(context, call);
    }
    for (const nb::handle argument : nb::borrow<nb::tuple>(arguments)) {
      // A tensor anywhere else stands for a number, which no key would show.
      tensors_.is_tensor(argument) ? read_tensor(argument, call) : read(argument, call);
    }
    if (options.is_valid()) {
      for (const auto [name, value] : nb::borrow<nb::dict>(options)) {
        call.add_string(name);
        read(value, call);
      }
    }
    call.add({host_.tuning().threads});  // A plan keeps to the threads that it was made for.
    return call.is_complete;
  }

  /// Each value follows a letter for its kind.
  void read(nb::handle value, Signature& call) const {
    if (!call.is_complete) return;  // Which also ends a list that holds itself.
    PyObject* object = value.ptr();
    if (PyLong_CheckExact(object)) {
      int overflow = 0;
      call.add({'i', PyLong_AsLongLongAndOverflow(object, &overflow)});
      call.is_complete &= overflow == 0;
    } else if (value.is_none() || PyBool_Check(object)) {
      call.add({value.is_none() ? 'N' : (object == Py_True ? 'T' : 'F')});
    } else if (PyFloat_CheckExact(object)) {
      call.add({'f', std::bit_cast<std::int64_t>(PyFloat_AsDouble(object))});
    } else if (PyList_CheckExact(object)) {
      call.add({'l', PyList_Size(object)});
      for (const nb::handle item : nb::borrow<nb::list>(value)) read(item, call);
    } else if (PyTuple_Check(object)) {
      call.add({'p', PyTuple_Size(object)});
      for (const nb::handle item : nb::borrow<nb::tuple>(value)) read(item, call);
    } else if (PyUnicode_CheckExact(object)) {
      call.add_string(value);
    } else if (const std::optional<DType> dtype = tensors_.dtype(value)) {
      call.add({'d', static_cast<int>(*dtype)});
    } else {
      call.is_complete &= !context_.is_none() && call.tensors == 0;
    }
  }

  void read_tensor(nb::handle value, Signature& call) const {
    const std::optional<TensorFields> fields = tensors_.fields(value);
    if (!fields || call.tensors == max_operands ||
        (!resolved_ && tensors_.may_be_lazy(value, *fields))) {
      call.is_complete = false;
      return;
    }
    const TensorFields& tensor = *fields;
    call.add({'t', std::bit_cast<std::int32_t>(tensor.dtype), tensor.ndim});
    for (int axis = 0; axis < tensor.ndim; ++axis)
      call.add({tensor.shape[axis], tensor.strides[axis]});
    call.objects[call.tensors] = value;
    call.data[call.tensors++] = tensor.address();
  }

  nb::object record(const Signature& call, nb::handle arguments, nb::handle options) {
    Witness witness;  // NOLINT(misc-const-correctness): calls write to it.
    nb::object result = apply(function_, arguments, options);
    if (witness.runs().size() != 1) return result;
    if (std::optional recording = recording_of(witness.runs()[0], call, result)) {
      if (recordings_.size() == most_recordings) recordings_.pop_back();
      recordings_.push_front(std::make_shared<const Recording>(*std::move(recording)));
    }
    return result;
  }

  /// Nothing unless the run read the function's own tensors, and made just what it returned.
  std::optional<Recording> recording_of(const Witness::Run& run, const Signature& call,
                                        nb::handle result) const {
    if (run.plan.table_bytes() > most_table_bytes) return {};
    const int results = static_cast<int>(run.operands.size()) - run.inputs;
    const nb::tuple returned =
        PyTuple_Check(result.ptr()) ? nb::borrow<nb::tuple>(result) : nb::make_tuple(result);
    if (static_cast<int>(returned.size()) != results) return {};

    Recording recording{{call.key().begin(), call.key().end()}, run.plan, run.inputs, {}};
    const auto given = std::span(call.objects).first(call.tensors);
    for (int index = 0; index < std::ssize(run.operands); ++index) {
      const nb::handle operand = run.operands[index];
      const auto is_operand = [&](nb::handle tensor) { return tensor.is(operand); };
      Recording::Source& source = recording.sources.emplace_back();
      const TensorDesc* desc = run.plan.operand_desc(index);
      if (desc != nullptr) recording.elements += desc->elements();
      if (index < run.inputs) {
        if (std::ranges::count_if(given, is_operand) != 1) return {};
        source.tensor = static_cast<int>(std::ranges::find_if(given, is_operand) - given.begin());
        continue;
      }
      if (!is_operand(returned[index - run.inputs]) || std::ranges::any_of(given, is_operand))
        return {};
      if (desc != nullptr) source.allocation = tensors_.allocation(*desc);
    }
    return recording;
  }

  nb::object replay(const Recording& recording, const Signature& call) const {
    std::array<const void*, max_operands> data{};
    std::array<nb::object, 2> results{nb::none(), nb::none()};
    const int count = static_cast<int>(recording.sources.size());
    for (int index = 0; index < count; ++index) {
      const Recording::Source& source = recording.sources[index];
      if (source.tensor >= 0) {
        data[index] = call.data[source.tensor];
      } else if (source.allocation.is_valid()) {
        std::tie(results.at(index - recording.inputs), data[index]) =
            tensors_.allocate(source.allocation);
      } else if (const TensorDesc* desc = recording.plan.operand_desc(index)) {
        Array large;
        host_.allocate(large, *desc, cpu_device);
        results.at(index - recording.inputs) = large.object;
        data[index] = large.data;
      }
    }
    if (recording.elements <= most_elements_under_gil) {
      recording.plan.run_operands(std::span(data).first(count), host_.context());
    } else {
      host_.run(recording.plan, std::span(data).first(count), cpu_device);
    }
    count_replay();
    if (count == recording.inputs + 1) return results[0];
    return nb::make_tuple(results[0], results[1]);
  }

  void count_replay() const {
    static PyObject* const routed = PyUnicode_InternFromString("routed");
    // NOLINTNEXTLINE(modernize-loop-convert): the list may shrink while Python code counts.
    for (std::size_t index = 0; index < handles_.size(); ++index) {
      const nb::object counter = nb::getattr(handles_[index], routed);
      if (!counter.type().is(counter_type_)) {
        counter[name_] = nb::cast<std::int64_t>(counter[name_]) + 1;
        continue;
      }
      // A Counter's own subscript takes a twentieth of a small call's time.
      PyObject* before = PyDict_GetItem(counter.ptr(), name_.ptr());
      const nb::int_ after(before != nullptr ? nb::cast<std::int64_t>(nb::handle(before)) + 1 : 1);
      if (PyDict_SetItem(counter.ptr(), name_.ptr(), after.ptr()) != 0) throw nb::python_error();
    }
  }

  nb::object host_object_;
  const Host& host_;
  const Tensors& tensors_;
  nb::callable function_;
  nb::object context_;
  bool resolved_;
  nb::list handles_;
  nb::str name_;
  nb::object counter_type_ = nb::module_::import_("collections").attr("Counter");
  std::deque<std::shared_ptr<const Recording>> recordings_;
};

/// As a slot, which takes the tuple and the dictionary of arguments as they are.
PyObject* call_replayer(PyObject* self, PyObject* arguments, PyObject* options) {
  try {
    return nb::cast<Replayer&>(nb::handle(self))(arguments, options).release().ptr();
  } catch (const std::exception&) {
    raise_in_python();
    return nullptr;
  }
}

}  // namespace

void define_replayer(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_call, std::bit_cast<void*>(&call_replayer)}}};
  nb::class_<Replayer>(module, "Replayer", nb::type_slots(slots.data()))
      .def(nb::init<nb::object, nb::callable, nb::object, bool, nb::list, nb::str>(), nb::arg(),
           nb::arg(), nb::arg("context") = nb::none(), nb::arg("resolved") = false,
           nb::arg("handles") = nb::list(), nb::arg("name") = "");
}

}  // namespace voxlane::python
