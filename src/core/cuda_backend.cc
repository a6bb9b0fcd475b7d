// Finds and loads the CUDA library.

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "core/cuda_backend.h"
#include "core/never_destroyed.h"
#include "core/text.h"
#include "voxlane/plan.h"

namespace voxlane {
namespace cuda {
namespace {

constexpr const char* file_name = "libvoxlane_cuda.so";

struct Library {
  const Backend* backend = nullptr;
  /// Why there is none.
  std::string fault;
};

/// Beside the program, shared library or Python extension that holds this code, or else wherever
/// the dynamic linker looks.
std::string find_file() {
  const char* chosen = std::getenv("VOXLANE_CUDA_LIBRARY");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_file), &self) == 0 || self.dli_fname == nullptr) {
    return file_name;
  }
  // A relative name would depend on the working directory.
  const auto beside = std::filesystem::path(self.dli_fname).replace_filename(file_name);
  std::error_code ignored;
  return beside.is_absolute() && exists(beside, ignored) ? beside.string() : file_name;
}

/// The library is never unloaded: plans hold its code.
Library load() {
  const std::string file = find_file();
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    const std::string reason = dlerror();
    // The message starts with the file that is missing, which may be one that ours needs. There is
    // no CUDA for macOS, whose messages differ.
    const bool absent =
        file == file_name && (reason.starts_with(file) || reason.starts_with("dlopen("));
    return {.fault = absent ? "not built" : text("not loaded (", reason, ')')};
  }
  auto* entry = reinterpret_cast<Entry*>(dlsym(handle, entry_name));
  const Backend* backend = entry != nullptr ? entry(VOXLANE_CUDA_RELEASE) : nullptr;
  if (backend != nullptr) return {backend, {}};
  return {.fault = text("not loaded (", file, " is not part of voxlane " VOXLANE_CUDA_RELEASE ")")};
}

const Library& library() {
  return never_destroyed([] { return load(); });
}

}  // namespace

const Backend& backend(const char* subject) {
  if (library().backend == nullptr) {
    fail(subject, "the device is cuda, expected cpu: the CUDA library is ", library().fault);
  }
  return *library().backend;
}

}  // namespace cuda

std::string describe_cuda() {
  const auto& [backend, fault] = cuda::library();
  return backend != nullptr ? backend->device() : fault;
}

}  // namespace voxlane
