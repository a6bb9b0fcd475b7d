#include "cuda/stream.cuh"

#include "core/layout.h"
#include "cuda/elements.cuh"
#include "cuda/indexing.cuh"

namespace voxlane::cuda {
namespace {

struct Clear {
  using Index = int64_t;

  Walk<Index> walk;
  Floats<double> target;

  VOXLANE_BODY void operator()(Index thread) const { target.store(0, walk[thread].to); }
};

template <int Capacity>
struct Upload {
  using Index = int32_t;

  Word<16> words[Capacity];
  Word<16>* target;

  VOXLANE_BODY void operator()(Index thread) const { target[thread] = words[thread]; }
};

template <int Capacity>
void upload_part(const Stream& stream, std::span<const Word<16>> words, Word<16>* to) {
  Upload<Capacity> kernel{{}, to};
  std::copy(words.begin(), words.end(), kernel.words);
  stream.launch(kernel, std::ssize(words));
}

}  // namespace

void Stream::clear(void* data, const TensorDesc& desc) const {
  if (is_dense(desc)) return clear(data, desc.elements() * size_of(desc.dtype));
  LoopNest loops;
  for (int axis = 0; axis < desc.rank(); ++axis) {
    loops.push({desc.shape[axis], 0, desc.strides[axis]});
  }
  launch(Clear{Walk<int64_t>(sorted_by(&Loop::to, loops)), {data, desc.dtype}}, loops.steps());
}

void Stream::upload(std::span<const Word<16>> words, void* to) const {
  // Arguments may take 32764 bytes, but a launch pays for all that it declares.
  constexpr int small = 250;
  constexpr int medium = 750;
  constexpr int large = 2000;
  for (size_t done = 0; done < words.size(); done += large) {
    const auto part = words.subspan(done, std::min<size_t>(large, words.size() - done));
    const auto send = part.size() <= small    ? upload_part<small>
                      : part.size() <= medium ? upload_part<medium>
                                              : upload_part<large>;
    send(*this, part, static_cast<Word<16>*>(to) + done);
  }
}

}  // namespace voxlane::cuda
